#include "format/hdf5/client.h"

#include "base/path.h"
#include "format/hdf5/hdf5.h"
#include "source/file.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>

/* A damaged file can also send libhdf5 into an endless loop. */
enum { TIMEOUT_SECONDS = 120 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
	uint64_t file_id; /* 0 if none is running */
	pid_t pid;
	int socket;
} helper;

static void stop_helper(void)
{
	if (helper.file_id == 0)
		return;
	close(helper.socket);
	kill(helper.pid, SIGKILL);
	TEMP_FAILURE_RETRY(waitpid(helper.pid, NULL, 0));
	helper.file_id = 0;
}

/* Beside the program in a build directory, and elsewhere once installed. */
const char *tmt_hdf5_find_helper(struct tmt_buffer *path)
{
	TMT_AUTOFREE char *self = realpath("/proc/self/exe", NULL);
	const char *beside = tmt_path_beside(path, self ?: "/", "tensormount-hdf5");
	if (access(beside, X_OK) < 0) {
		path->len = 0;
		tmt_path_beside(path, self && TMT_HELPER_DIRECTORY[0] != '/' ? self : "",
				TMT_HELPER_DIRECTORY "/tensormount-hdf5");
	}
	return tmt_buffer_string(path);
}

bool tmt_hdf5_retire_helper(void)
{
	TMT_LOCKED(&lock);
	stop_helper();
	return helper.pid != 0;
}

static int spawn(const struct tmt_hdf5_file *file, int socket, struct tmt_error *err)
{
	TMT_BUFFER(program);
	char offset[24], size[24];
	tmt_hdf5_find_helper(&program);
	TMT_TRY(tmt_buffer_check(&program, err));
	snprintf(offset, sizeof(offset), "%" PRIu64, file->offset);
	snprintf(size, sizeof(size), "%" PRIu64, file->size);

	/* A local file may keep no descriptor of its own. */
	TMT_AUTOCLOSE int reopened = -1;
	if (file->source->fd < 0)
		TMT_TRY(reopened = tmt_file_duplicate(file->source, err));

	posix_spawn_file_actions_t actions;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
	posix_spawn_file_actions_adddup2(&actions, reopened < 0 ? file->source->fd : reopened,
					 TMT_HDF5_FILE_FD);
	posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
	posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
	int code = posix_spawn(&helper.pid, program.bytes, &actions, NULL,
			       (char *[]){ program.bytes, offset, size, NULL }, environ);
	posix_spawn_file_actions_destroy(&actions);
	if (code)
		return tmt_fail(
			err, tmt_source_failure_is_transient(file->source, -code) ? code : EIO,
			"it is an HDF5 file, which takes %s: %s", program.bytes, strerror(code));
	return 0;
}

static int start_helper(const struct tmt_hdf5_file *file, struct tmt_error *err)
{
	int ends[2];
	stop_helper();
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return tmt_fail_errno(err, "cannot make a socket");
	TMT_AUTOCLOSE int ours = ends[0];
	TMT_AUTOCLOSE int theirs = ends[1];
	setsockopt(ours, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ .tv_sec = TIMEOUT_SECONDS },
		   sizeof(struct timeval));
	TMT_TRY(spawn(file, theirs, err));
	helper.socket = tmt_take_fd(&ours);
	helper.file_id = file->id;
	return 0;
}

static bool send_all(const void *bytes, size_t len)
{
	return len == 0 ||
	       TEMP_FAILURE_RETRY(send(helper.socket, bytes, len, MSG_NOSIGNAL)) == (ssize_t)len;
}

static bool receive_all(void *out, size_t len)
{
	for (size_t done = 0; done < len;) {
		ssize_t got =
			TEMP_FAILURE_RETRY(recv(helper.socket, (char *)out + done, len - done, 0));
		if (got <= 0)
			return false;
		done += (size_t)got;
	}
	return true;
}

int tmt_hdf5_ask(const struct tmt_hdf5_file *file, struct tmt_span path, uint64_t offset,
		 uint64_t len, struct tmt_buffer *out, struct tmt_error *err)
{
	TMT_LOCKED(&lock);
	if (helper.file_id != file->id)
		TMT_TRY(start_helper(file, err));
	struct tmt_hdf5_request request = { path.len, offset, len, file->ignores_checksums };
	struct tmt_hdf5_reply reply;
	char *bytes = NULL;
	if (send_all(&request, sizeof(request)) && send_all(path.bytes, path.len) &&
	    receive_all(&reply, sizeof(reply)) && reply.len <= TMT_MAX_HEADER)
		bytes = tmt_buffer_extend(out, reply.len);
	if (!bytes || !receive_all(bytes, reply.len)) {
		stop_helper();
		TMT_TRY(tmt_buffer_check(out, err));
		return tmt_malformed(err, "libhdf5 crashed, hung or was killed while reading it");
	}
	return reply.failed ?
		       tmt_malformed(err, "%s", TMT_SHOW(((struct tmt_span){ bytes, reply.len }))) :
		       0;
}
