#include "daemon/background.h"

#include "daemon/proc.h"
#include "messages.h"

#include <fcntl.h>
#include <sys/wait.h>

static int ready_pipe = -1;
static struct tmt_buffer inherited; /* uint64_t: the caller's descriptors, or -1 */

/* They are closed later. Otherwise the daemon would hold its caller's locks and pipes open. */
static void list_inherited_descriptors(void)
{
	proc_list_numbers("/proc/self/fd", &inherited);
	/* The listing's own descriptor is among them, and is closed by now. */
	TMT_FOR_ITEMS(uint64_t, fd, &inherited)
		if (*fd <= STDERR_FILENO || fcntl((int)*fd, F_SETFD, FD_CLOEXEC) < 0)
			*fd = (uint64_t)-1;
}

static int wait_for_child(pid_t child, int pipe_end)
{
	char byte;
	int status = 0;
	if (TEMP_FAILURE_RETRY(read(pipe_end, &byte, 1)) == 1)
		return EXIT_SUCCESS;
	waitpid(child, &status, 0);
	if (WIFSIGNALED(status))
		tmt_log(TMT_ERROR, "the daemon died while starting: %s",
			strsignal(WTERMSIG(status)));
	return EXIT_FAILURE;
}

int background_start(struct tmt_error *err)
{
	int ends[2];
	list_inherited_descriptors();
	if (pipe2(ends, O_CLOEXEC) < 0)
		return tmt_fail_errno(err, "cannot make a pipe");
	pid_t child = fork();
	if (child < 0)
		return tmt_fail_errno(err, "cannot start the daemon");
	close(ends[child ? 1 : 0]);
	if (child)
		_exit(wait_for_child(child, ends[0]));
	ready_pipe = ends[1];
	return 0;
}

void background_leave_caller(void)
{
	setsid();
	if (chdir("/") < 0)
		tmt_log(TMT_WARNING, "the daemon keeps its working directory busy");
	TMT_AUTOCLOSE int nowhere = open("/dev/null", O_RDWR | O_CLOEXEC);
	for (int fd = STDIN_FILENO; nowhere >= 0 && fd <= STDERR_FILENO; fd++)
		dup2(nowhere, fd);
	TMT_FOR_ITEMS(uint64_t, fd, &inherited)
		tmt_close_at(&(int){ (int)*fd });
	tmt_buffer_free(&inherited);
}

void background_ready(void)
{
	if (ready_pipe < 0)
		return;
	background_leave_caller();
	if (write(ready_pipe, "", 1) < 0)
		tmt_log(TMT_WARNING, "the command that started the daemon has gone");
	close(tmt_take_fd(&ready_pipe));
}
