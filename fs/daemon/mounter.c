#include "daemon/mounter.h"

#include "base/log.h"
#include "daemon/background.h"
#include "daemon/libfuse.h"
#include "daemon/preflight.h"
#include "mounts.h"
#include "source/url.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum request { MOUNT_READ_ONLY, MOUNT_WRITABLE, UNMOUNT };

/* One byte, with room for a descriptor. */
struct message {
	struct msghdr header;
	struct iovec data;
	char byte;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void message_init(struct message *message)
{
	*message = (struct message){
		.header = { .msg_iov = &message->data,
			    .msg_iovlen = 1,
			    .msg_control = message->control,
			    .msg_controllen = sizeof(message->control) },
		.data = { &message->byte, 1 },
	};
}

static void send_descriptor(int socket, int fd)
{
	struct message message;
	message_init(&message);
	struct cmsghdr *control = CMSG_FIRSTHDR(&message.header);
	control->cmsg_len = CMSG_LEN(sizeof(fd));
	control->cmsg_level = SOL_SOCKET;
	control->cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(control), &fd, sizeof(fd));
	sendmsg(socket, &message.header, MSG_NOSIGNAL);
}

/* -1 if none comes. */
static int receive_descriptor(int socket)
{
	struct message message;
	int fd = -1;
	message_init(&message);
	if (TEMP_FAILURE_RETRY(recvmsg(socket, &message.header, MSG_CMSG_CLOEXEC)) == 1 &&
	    CMSG_FIRSTHDR(&message.header))
		memcpy(&fd, CMSG_DATA(CMSG_FIRSTHDR(&message.header)), sizeof(fd));
	return fd;
}

/* Returns the descriptor of the connection, or -1 after libfuse has logged why. */
static int mount_now(const struct daemon_settings *settings, const char *mountpoint,
		     bool is_writable)
{
	static const struct fuse_lowlevel_ops no_requests;
	const char *source = settings->source;
	TMT_BUFFER(name);
	TMT_BUFFER(option);
	TMT_AUTOFREE char *real = tmt_is_url(source) ? NULL : realpath(source, NULL);
	TMT_AUTOFREE char *options = NULL;
	tmt_buffer_printf(&option, "fsname=%s", real ?: tmt_url_add_public(&name, source));
	/* The user's come later, so that their fsname= wins. */
	if (option.failed || fuse_opt_add_opt_escaped(&options, tmt_buffer_string(&option)) < 0 ||
	    fuse_opt_add_opt(&options, is_writable ? "rw" : "ro") < 0 ||
	    (settings->fuse_options && fuse_opt_add_opt(&options, settings->fuse_options) < 0))
		return -1;
	struct fuse_session *session = libfuse_new_session(options, &no_requests, NULL);
	return session && fuse_session_mount(session, mountpoint) == 0 ? fuse_session_fd(session) :
									 -1;
}

static void serve_requests(int socket, const struct daemon_settings *settings,
			   const char *mountpoint)
{
	char request;
	if (TEMP_FAILURE_RETRY(read(socket, &request, 1)) != 1)
		return;
	int connection = mount_now(settings, mountpoint, request == MOUNT_WRITABLE);
	if (connection < 0)
		return;
	background_leave_caller();
	send_descriptor(socket, connection);
	close(connection);

	struct mount mount;
	struct tmt_error err;
	if (TEMP_FAILURE_RETRY(read(socket, &request, 1)) == 1 &&
	    (mount_find(mountpoint, &mount, &err) < 0 || mount_detach(mount.path, true, &err) == 0))
		send(socket, &request, 1, MSG_NOSIGNAL);
}

int mounter_start(struct mounter *mounter, const struct daemon_settings *settings,
		  const char *mountpoint, struct tmt_error *err)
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
		signal(SIGHUP, SIG_IGN);
		signal(SIGINT, SIG_IGN);
		signal(SIGTERM, SIG_IGN);
		prctl(PR_SET_NAME, "tensormount-end");
		serve_requests(theirs, settings, mountpoint);
		_exit(EXIT_SUCCESS);
	}
	*mounter = (struct mounter){ mountpoint, child, tmt_take_fd(&ours) };
	return 0;
}

static bool send_request(const struct mounter *mounter, enum request request)
{
	return send(mounter->socket, &(char){ (char)request }, 1, MSG_NOSIGNAL) == 1;
}

int mounter_mount(const struct mounter *mounter, bool is_writable, struct tmt_error *err)
{
	int connection = send_request(mounter, is_writable ? MOUNT_WRITABLE : MOUNT_READ_ONLY) ?
				 receive_descriptor(mounter->socket) :
				 -1;
	return connection >= 0 ? connection :
				 tmt_fail(err, EIO, "%s: cannot mount there; %s",
					  mounter->mountpoint, preflight_advice());
}

void mounter_unmount(const struct mounter *mounter)
{
	char reply;
	if (!send_request(mounter, UNMOUNT) ||
	    TEMP_FAILURE_RETRY(read(mounter->socket, &reply, 1)) != 1)
		tmt_log(TMT_WARNING, "%s: a dead mount is left; run 'tensormount unmount' on it",
			mounter->mountpoint);
}

void mounter_stop(struct mounter *mounter)
{
	if (mounter->pid == 0)
		return;
	close(mounter->socket);
	TEMP_FAILURE_RETRY(waitpid(mounter->pid, NULL, 0));
}
