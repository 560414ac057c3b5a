#include "detach.h"

#include "background.h"
#include "base/log.h"
#include "mount_table.h"

#include <signal.h>
#include <spawn.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define IN_USE "'fuser -vm' shows by which programs"

static int run_fusermount(const char *path, bool lazily, struct tmt_error *err)
{
	const char *const arguments[] = { "fusermount3", lazily ? "-uz" : "-u", "--", path, NULL };
	pid_t child;
	int status;
	errno = posix_spawnp(&child, arguments[0], NULL, NULL, (char *const *)arguments, environ);
	if (errno || waitpid(child, &status, 0) < 0)
		return tmt_fail_errno(err, "cannot run fusermount3");
	if (status != 0)
		return tmt_fail(err, EIO,
				"it stays mounted: it is another user's, or in use; " IN_USE);
	return 0;
}

int detach(const char *path, bool lazily, struct tmt_error *err)
{
	if (umount2(path, UMOUNT_NOFOLLOW | (lazily ? MNT_DETACH : 0)) == 0)
		return 0;
	if (errno == EBUSY)
		return tmt_fail(err, EBUSY, "it is in use, and stays mounted; " IN_USE);
	return errno == EPERM ? run_fusermount(path, lazily, err) :
				tmt_fail_errno(err, "cannot unmount");
}

/* It takes one byte from the daemon and looks at none, so a subverted daemon gains nothing by it.
 */
static _Noreturn void await_request(int socket, const char *mountpoint)
{
	signal(SIGHUP, SIG_IGN);
	signal(SIGINT, SIG_IGN);
	signal(SIGTERM, SIG_IGN);
	prctl(PR_SET_NAME, "tensormount-end");
	background_leave_terminal();
	char byte;
	if (TEMP_FAILURE_RETRY(read(socket, &byte, 1)) == 1) {
		struct mount mount;
		struct tmt_error err;
		if (mount_table_find(mountpoint, &mount, &err) < 0 ||
		    detach(mount.path, true, &err) == 0)
			send(socket, &byte, 1, MSG_NOSIGNAL);
	}
	_exit(EXIT_SUCCESS);
}

int detacher_start(struct detacher *detacher, const char *mountpoint, struct tmt_error *err)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return tmt_fail_errno(err, "cannot make a socket");
	TMT_AUTOCLOSE int ours = ends[0];
	TMT_AUTOCLOSE int theirs = ends[1];
	pid_t child = fork();
	if (child < 0)
		return tmt_fail_errno(err, "cannot start a process");
	if (child == 0) {
		close(ours);
		await_request(theirs, mountpoint);
	}
	*detacher = (struct detacher){ mountpoint, child, tmt_take_fd(&ours) };
	return 0;
}

void detacher_ask(const struct detacher *detacher)
{
	char byte = 0;
	if (send(detacher->socket, &byte, 1, MSG_NOSIGNAL) != 1 ||
	    TEMP_FAILURE_RETRY(read(detacher->socket, &byte, 1)) != 1)
		tmt_log(TMT_WARNING, "%s: a dead mount is left; run 'tensormount unmount' on it",
			detacher->mountpoint);
}

void detacher_stop(struct detacher *detacher)
{
	if (detacher->pid == 0)
		return;
	close(detacher->socket);
	TEMP_FAILURE_RETRY(waitpid(detacher->pid, NULL, 0));
}
