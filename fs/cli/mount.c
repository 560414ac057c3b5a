/* The commands mount and unmount. */
#include "cli/command.h"
#include "control.h"
#include "messages.h"
#include "mounts.h"
#include "source/file.h"
#include "source/url.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/syscall.h>

/* After the unmount all is saved, and the daemon has only to trim the end of its file. */
enum { DAEMON_EXIT_WAIT_MS = 20000 };

int command_mount(struct invocation *invocation, struct tmt_error *err)
{
	invocation->daemon.source = invocation->operands[0];
	invocation->daemon.mountpoint = invocation->operands[1];
	invocation->daemon.options = &invocation->options;
	return daemon_run(&invocation->daemon, err);
}

static int ask_daemon(const struct mount *mount, struct unmount_reply *reply)
{
	TMT_AUTOCLOSE int root = open(mount->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return root < 0 || ioctl(root, CONTROL_PREPARE_UNMOUNT, reply) < 0 ? -errno : 0;
}

/* If the daemon's process cannot be watched, waits for its lock on the container instead. */
static void wait_for_daemon(const struct mount *mount, int process)
{
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	struct tmt_error ignored;
	if (process < 0 && mount->is_writable)
		tmt_file_open_locked(mount->source, &source, &ignored);
	else if (process >= 0 && poll(&(struct pollfd){ .fd = process, .events = POLLIN }, 1,
				      DAEMON_EXIT_WAIT_MS) == 0)
		tmt_log(TMT_WARNING, "%s: the daemon lives on; is it also mounted elsewhere?",
			mount->path);
}

/* Bypasses tmt_log(), which cuts long lines: a warning may end in a command to run. */
static void print_warnings(char *lines)
{
	for (char *line; (line = strsep(&lines, "\n"));)
		if (*line)
			messages_write(TMT_WARNING, line);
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
	reply.warnings[sizeof(reply.warnings) - 1] = '\0';
	print_warnings(reply.warnings);
	if (reply.failed == CONTROL_TYPE_MISMATCH)
		return tmt_fail(err, EDOM, "unmounted, but in %s %.*s", mount.source,
				(int)sizeof(reply.failure), reply.failure);
	if (reply.failed)
		return tmt_fail(err, EIO, "unmounted, but not all is saved in %s: %.*s",
				mount.source, (int)sizeof(reply.failure), reply.failure);
	if (asked == -ENOTCONN && mount.is_writable)
		return tmt_fail(err, EIO,
				"unmounted, but its daemon had died: %s has only the files "
				"that were closed by then",
				mount.source);
	return 0;
}

int command_unmount(struct invocation *invocation, struct tmt_error *err)
{
	TMT_BUFFER(shown);
	int rc = unmount(invocation->operands[0], err);
	if (rc < 0)
		return tmt_fail_in(err, rc, "%s",
				   tmt_url_add_public(&shown, invocation->operands[0]));
	return EXIT_SUCCESS;
}
