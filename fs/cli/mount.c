/* The commands mount, which can also remount, and unmount. */
#include "cli/command.h"
#include "cli/options.h"
#include "control.h"
#include "messages.h"
#include "mounts.h"
#include "source/file.h"
#include "source/url.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

/* After the unmount all is saved, and the daemon has only to trim the end of its file. */
enum { QUIET_WAIT_MS = 2000, DAEMON_EXIT_WAIT_MS = 20000 };

static int ask_daemon(const struct mount *mount, struct unmount_reply *reply)
{
	TMT_AUTOCLOSE int root = open(mount->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return root < 0 || ioctl(root, CONTROL_PREPARE_UNMOUNT, reply) < 0 ? -errno : 0;
}

static bool exits_within(int process, int milliseconds)
{
	return poll(&(struct pollfd){ .fd = process, .events = POLLIN }, 1, milliseconds) != 0;
}

/* If the daemon's process cannot be watched, waits for its lock on the container instead. */
static void wait_for_daemon(const struct mount *mount, int process)
{
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	struct tmt_error ignored;
	char other[PATH_MAX];
	if (mount_find_other(mount, other)) {
		tmt_log(TMT_WARNING, "%s: it is also mounted at %s, so its daemon lives on",
			mount->path, other);
	} else if (process < 0) {
		if (!(mount->flags & MS_RDONLY))
			tmt_file_open_locked(mount->source, &source, &ignored);
	} else if (!exits_within(process, QUIET_WAIT_MS)) {
		if (isatty(STDERR_FILENO))
			tmt_log(TMT_NOTICE, "%s: waiting for its daemon to end", mount->path);
		if (!exits_within(process, DAEMON_EXIT_WAIT_MS - QUIET_WAIT_MS))
			tmt_log(TMT_WARNING,
				"%s: the daemon lives on; is it also mounted in a container?",
				mount->path);
	}
}

/* Bypasses tmt_log(), which cuts long lines: a warning may end in a command to run. */
static void print_warnings(char *lines)
{
	for (char *line; (line = strsep(&lines, "\n"));)
		if (*line)
			messages_write(TMT_WARNING, line);
}

/* Fails unless the daemon has saved everything. `done` is what has happened to the mount. */
static int report_reply(const struct mount *mount, struct unmount_reply *reply, const char *done,
			struct tmt_error *err)
{
	reply->warnings[sizeof(reply->warnings) - 1] = '\0';
	print_warnings(reply->warnings);
	if (reply->failed == CONTROL_TYPE_MISMATCH)
		return tmt_fail(err, EDOM, "%s, but in %s %.*s", done, mount->source,
				(int)sizeof(reply->failure), reply->failure);
	if (reply->failed)
		return tmt_fail(err, EIO, "%s, but not all is saved in %s: %.*s", done,
				mount->source, (int)sizeof(reply->failure), reply->failure);
	return 0;
}

/* Has the daemon save everything, unmounts, and waits for it to exit. */
static int unmount(const char *given, struct tmt_error *err)
{
	struct mount mount = { 0 };
	struct unmount_reply reply = { 0 };
	TMT_TRY(mount_find(given, &mount, err));
	int asked = ask_daemon(&mount, &reply);
	bool can_watch = asked == 0 && reply.pid_namespace == control_pid_namespace();
	TMT_AUTOCLOSE int process = can_watch ? (int)syscall(SYS_pidfd_open, reply.pid, 0) : -1;

	TMT_TRY(mount_detach(mount.path, false, err));
	wait_for_daemon(&mount, process);
	TMT_TRY(report_reply(&mount, &reply, "unmounted", err));
	if (asked == -ENOTCONN && !(mount.flags & MS_RDONLY))
		return tmt_fail(err, EIO,
				"unmounted, but its daemon had died: %s has only the files "
				"that were closed by then",
				mount.source);
	return 0;
}

/* A daemon that cannot write reports no free files. The kernel answers with zeros for a mount that
 * we may not enter; then it is left to the daemon to refuse each write. */
static int check_daemon(const struct mount *mount, bool must_write, struct tmt_error *err)
{
	struct statvfs status;
	if (statvfs(mount->path, &status) < 0)
		return tmt_fail_errno(err, "its daemon does not answer");
	if (must_write && status.f_namemax > 0 && status.f_ffree == 0)
		return tmt_fail(
			err, EROFS,
			"%s was opened read-only; to write it, unmount it and mount it with -w",
			mount->source);
	return 0;
}

/* Changes the kernel's flags. The daemon goes on as it is, and keeps its lock on the container. */
static int remount(const struct invocation *invocation, struct tmt_error *err)
{
	struct mount mount = { 0 };
	struct unmount_reply reply = { 0 };
	TMT_TRY(mount_find(invocation->operands[1], &mount, err));
	unsigned long flags = mount.flags;
	TMT_FOR_ITEMS(struct cli_option, given, &invocation->given)
		mount_apply_option(&flags, strcmp(given->name, "-w") == 0 ? "rw" : given->name);
	TMT_TRY(check_daemon(&mount, !(flags & MS_RDONLY), err));
	TMT_TRY(mount_set_flags(&mount, flags, err));
	/* Afterwards, so that no write can come in between. */
	if (flags & ~mount.flags & MS_RDONLY)
		ask_daemon(&mount, &reply);
	return report_reply(&mount, &reply, "remounted", err);
}

/* The exit status, or a failure that names the mount point. */
static int result_at(const char *mountpoint, int rc, struct tmt_error *err)
{
	TMT_BUFFER(shown);
	return rc < 0 ? tmt_fail_in(err, rc, "%s", tmt_url_add_public(&shown, mountpoint)) :
			EXIT_SUCCESS;
}

int command_mount(struct invocation *invocation, struct tmt_error *err)
{
	if (invocation->daemon.remount)
		return result_at(invocation->operands[1], remount(invocation, err), err);
	invocation->daemon.source = invocation->operands[0];
	invocation->daemon.mountpoint = invocation->operands[1];
	invocation->daemon.options = &invocation->options;
	return daemon_run(&invocation->daemon, err);
}

int command_unmount(struct invocation *invocation, struct tmt_error *err)
{
	return result_at(invocation->operands[0], unmount(invocation->operands[0], err), err);
}
