#include "daemon/mounter.h"

#include "base/log.h"
#include "daemon/background.h"
#include "daemon/libfuse.h"
#include "mounts.h"
#include "source/url.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

#define WITHOUT_FUSE "ls, cat, extract and convert work without FUSE"
#define DOCKER_FLAGS "'--device /dev/fuse --cap-add SYS_ADMIN'"

static int check_mountpoint(const char *given, char **resolved, struct tmt_error *err)
{
	struct stat status;
	struct statvfs filesystem;
	/* The kernel may answer stat() for a dead mount from its cache, but not statvfs(). */
	*resolved = realpath(given, NULL);
	if (!*resolved || statvfs(*resolved, &filesystem) < 0 || stat(*resolved, &status) < 0) {
		if (errno == ENOTCONN)
			return tmt_fail(
				err, ENOTCONN,
				"a dead mount is in the way; run 'tensormount unmount' on it");
		if (errno == ENOENT)
			return tmt_fail(err, ENOENT,
					"there is no such directory; make it with mkdir");
		return tmt_fail(err, EIO, "%s", strerror(errno));
	}
	if (!S_ISDIR(status.st_mode))
		return tmt_fail(err, ENOTDIR, "it is not a directory");
	struct mount present;
	if (mount_find(*resolved, &present, err) == 0)
		return tmt_fail(err, EBUSY,
				"%s is mounted there; run 'tensormount unmount' on it first",
				present.source);
	if (geteuid() != 0 && access(*resolved, W_OK) < 0 && errno == EACCES)
		return tmt_fail(err, EACCES,
				"you may not write to it; choose a directory of your own");
	return 0;
}

static int check_device(struct tmt_error *err)
{
	TMT_AUTOCLOSE int device = open("/dev/fuse", O_RDWR | O_CLOEXEC);
	if (device >= 0)
		return 0;
	if (errno == EACCES)
		return tmt_fail(
			err, EACCES,
			"you may not open /dev/fuse; root can allow it with 'chmod 666 /dev/fuse'. " WITHOUT_FUSE);
	return tmt_fail(
		err, ENODEV,
		"cannot mount without /dev/fuse (%s); run 'modprobe fuse', or give Docker " DOCKER_FLAGS
		". " WITHOUT_FUSE,
		strerror(errno));
}

/* If the file cannot be read, fusermount3 may still be able to, and is left to judge. */
static bool may_allow_others(void)
{
	FILE *settings = fopen("/etc/fuse.conf", "re");
	if (!settings)
		return errno != ENOENT;
	bool may = false;
	for (char line[256]; !may && fgets(line, sizeof(line), settings);)
		may = tmt_span_is(tmt_span_trim((struct tmt_span){ line, strcspn(line, "#") }),
				  "user_allow_other");
	fclose(settings);
	return may;
}

int mounter_check(const char *given, bool is_for_others, char **resolved, struct tmt_error *err)
{
	TMT_BUFFER(shown);
	if (tmt_is_url(given))
		return tmt_fail(err, EINVAL, "%s: cannot mount on a URL; the source comes first",
				tmt_url_add_public(&shown, given));
	int rc = check_mountpoint(given, resolved, err);
	if (rc < 0)
		return tmt_fail_in(err, rc, "%s: cannot mount there", given);
	TMT_TRY(check_device(err));
	if (is_for_others && geteuid() != 0 && !may_allow_others())
		return tmt_fail(
			err, EPERM,
			"allow_other and allow_root are not permitted; root can add the line "
			"'user_allow_other' to /etc/fuse.conf");
	return 0;
}

/* For the user, when the kernel or fusermount3 has refused to mount. */
static const char *advice(void)
{
	if (geteuid() == 0)
		return "in a container, give Docker " DOCKER_FLAGS
		       ", and with AppArmor '--security-opt apparmor=unconfined'. " WITHOUT_FUSE;
	return "a user who is not root needs fusermount3, from the package fuse3, and in a container "
	       "Docker's " DOCKER_FLAGS ". " WITHOUT_FUSE;
}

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
					  mounter->mountpoint, advice());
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
