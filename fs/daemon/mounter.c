#include "daemon/mounter.h"

#include "base/log.h"
#include "daemon/background.h"
#include "daemon/compat/protocol.h"
#include "daemon/libfuse.h"
#include "daemon/preflight.h"
#include "mounts.h"
#include "source/url.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum request { MOUNT_READ_ONLY, MOUNT_WRITABLE, REGISTER, UNREGISTER, UNMOUNT };

/* A request or its reply. The mounter keeps no descriptor of the connection, or that would stay up
 * for a moment after the daemon's death. So each request that needs one brings it along. */
struct message {
	struct {
		int request;
		int id; /* of a backing file */
	} body;
	size_t fd_count;
	int fds[2]; /* the connection, then a backing file */
};

union control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(2 * sizeof(int))];
};

static bool send_message(int socket, struct message message)
{
	union control control = { .bytes = { 0 } };
	size_t len = message.fd_count * sizeof(int);
	control.header.cmsg_len = CMSG_LEN(len);
	control.header.cmsg_level = SOL_SOCKET;
	control.header.cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(&control.header), message.fds, len);
	struct msghdr header = { .msg_iov = &(struct iovec){ &message.body, sizeof(message.body) },
				 .msg_iovlen = 1,
				 .msg_control = &control,
				 .msg_controllen = len ? CMSG_SPACE(len) : 0 };
	return TEMP_FAILURE_RETRY(sendmsg(socket, &header, MSG_NOSIGNAL)) > 0;
}

/* Descriptors that do not come are -1. False at the end of the conversation. */
static bool receive_message(int socket, struct message *out)
{
	*out = (struct message){ .fds = { -1, -1 } };
	union control control;
	struct msghdr header = { .msg_iov = &(struct iovec){ &out->body, sizeof(out->body) },
				 .msg_iovlen = 1,
				 .msg_control = &control,
				 .msg_controllen = sizeof(control) };
	if (TEMP_FAILURE_RETRY(recvmsg(socket, &header, MSG_CMSG_CLOEXEC)) != sizeof(out->body))
		return false;
	if (CMSG_FIRSTHDR(&header) && control.header.cmsg_type == SCM_RIGHTS)
		memcpy(out->fds, CMSG_DATA(&control.header),
		       tmt_min(control.header.cmsg_len - CMSG_LEN(0), sizeof(out->fds)));
	return true;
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

/* The number of the character device that `fd` is, or 0. */
static dev_t device_of(int fd)
{
	struct stat status;
	return fstat(fd, &status) == 0 && S_ISCHR(status.st_mode) ? status.st_rdev : 0;
}

static bool is_read_only_file(int fd)
{
	struct stat status;
	return (fcntl(fd, F_GETFL) & (O_ACCMODE | O_PATH)) == O_RDONLY && fstat(fd, &status) == 0 &&
	       S_ISREG(status.st_mode);
}

/* Serves the requests for backing files, until another comes. False if none does. */
static bool serve_backing_files(int socket, dev_t fuse_device, bool is_writable)
{
	for (struct message message; receive_message(socket, &message);) {
		TMT_AUTOCLOSE int connection = message.fds[0];
		TMT_AUTOCLOSE int file = message.fds[1];
		/* The kernel opens a backing file anew, with our rights and the access mode of the
		 * program's open. Only a read-only mount keeps that from being a write. */
		bool is_allowed = !is_writable && device_of(connection) == fuse_device;
		struct message reply = { .body.request = message.body.request };
		if (message.body.request == REGISTER) {
			if (is_allowed && is_read_only_file(file))
				reply.body.id = protocol_register_backing(connection, file);
			send_message(socket, reply);
		} else if (message.body.request != UNREGISTER) {
			return true;
		} else if (is_allowed) {
			protocol_unregister_backing(connection, message.body.id);
		}
	}
	return false;
}

static void serve_requests(int socket, const struct daemon_settings *settings,
			   const char *mountpoint)
{
	struct message first;
	if (!receive_message(socket, &first))
		return;
	bool is_writable = first.body.request == MOUNT_WRITABLE;
	int connection = mount_now(settings, mountpoint, is_writable);
	if (connection < 0)
		return;
	background_leave_caller();
	dev_t fuse_device = device_of(connection);
	send_message(socket, (struct message){ first.body, 1, { connection } });
	close(connection);

	struct mount mount;
	struct tmt_error err;
	if (serve_backing_files(socket, fuse_device, is_writable) &&
	    (mount_find(mountpoint, &mount, &err) < 0 || mount_detach(mount.path, true, &err) == 0))
		send_message(socket, (struct message){ .body.request = UNMOUNT });
}

bool mounter_is_privileged(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3];
	return syscall(SYS_capget, &header, held) == 0 && held[0].effective & 1U << CAP_SYS_ADMIN;
}

int mounter_start(struct mounter *mounter, const struct daemon_settings *settings,
		  const char *mountpoint, struct tmt_error *err)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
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
	*mounter = (struct mounter){ mountpoint, child, tmt_take_fd(&ours), -1,
				     PTHREAD_MUTEX_INITIALIZER };
	return 0;
}

/* Sends a request, and replaces it by the reply. False if there is none. */
static bool ask(struct mounter *mounter, struct message *message)
{
	TMT_LOCKED(&mounter->lock);
	return send_message(mounter->socket, *message) && receive_message(mounter->socket, message);
}

int mounter_mount(struct mounter *mounter, bool is_writable, struct tmt_error *err)
{
	struct message message = { .body.request = is_writable ? MOUNT_WRITABLE : MOUNT_READ_ONLY };
	if (!ask(mounter, &message) || message.fds[0] < 0)
		return tmt_fail(err, EIO, "%s: cannot mount there; %s", mounter->mountpoint,
				preflight_advice());
	return mounter->connection = message.fds[0];
}

int mounter_register(struct mounter *mounter, int fd)
{
	struct message message = { { REGISTER, 0 }, 2, { mounter->connection, fd } };
	return ask(mounter, &message) ? message.body.id : 0;
}

void mounter_unregister(struct mounter *mounter, int id)
{
	send_message(mounter->socket,
		     (struct message){ { UNREGISTER, id }, 1, { mounter->connection } });
}

void mounter_unmount(struct mounter *mounter)
{
	if (!ask(mounter, &(struct message){ .body.request = UNMOUNT }))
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
