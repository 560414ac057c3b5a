#include "base/path.h"
#include "command.h"
#include "control.h"
#include "messages.h"
#include "source/file.h"

#include <fcntl.h>
#include <limits.h>
#include <mntent.h>
#include <poll.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* By then everything is saved, and the daemon has only its file's end to tidy. */
enum { DAEMON_EXIT_WAIT_MS = 20000 };

struct mount {
	char path[PATH_MAX];
	char source[PATH_MAX];
	bool is_writable;
};

/* Resolves a path without entering its last component, which may be a dead mount. */
static int resolve(const char *given, char out[static PATH_MAX], struct tmt_error *err)
{
	if (realpath(given, out))
		return 0;
	TMT_BUFFER(path);
	TMT_BUFFER(directory);
	char parent[PATH_MAX];
	tmt_buffer_add_string(&path, given);
	while (path.len > 1 && path.bytes[path.len - 1] == '/')
		path.len--;
	const char *trimmed = tmt_buffer_string(&path);
	if (!realpath(tmt_path_beside(&directory, trimmed, "."), parent))
		return tmt_fail_errno(err, "cannot resolve the path");
	if (snprintf(out, PATH_MAX, "%s/%s", parent[1] ? parent : "",
		     tmt_path_file_name(trimmed)) >= PATH_MAX)
		return tmt_fail(err, ENAMETOOLONG, "the path is too long");
	return 0;
}

static int find_mount(const char *given, struct mount *mount, struct tmt_error *err)
{
	TMT_TRY(resolve(given, mount->path, err));
	FILE *table = setmntent("/proc/self/mounts", "re");
	if (!table)
		return tmt_fail_errno(err, "cannot read the table of mounts");
	bool is_ours = false;
	char line[4 * PATH_MAX];
	/* The last one at a path is the one on top. */
	for (struct mntent entry; getmntent_r(table, &entry, line, sizeof(line));) {
		if (strcmp(entry.mnt_dir, mount->path) != 0)
			continue;
		is_ours = strcmp(entry.mnt_type, "fuse.tensormount") == 0;
		mount->is_writable = hasmntopt(&entry, "rw");
		snprintf(mount->source, sizeof(mount->source), "%s", entry.mnt_fsname);
	}
	endmntent(table);
	return is_ours ? 0 : tmt_fail(err, EINVAL, "no tensormount is mounted there");
}

static int ask_daemon(const struct mount *mount, struct control_farewell *farewell)
{
	TMT_AUTOCLOSE int root = open(mount->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return root < 0 || ioctl(root, CONTROL_PREPARE_UNMOUNT, farewell) < 0 ? -errno : 0;
}

static int run_fusermount(const char *path, struct tmt_error *err)
{
	char *const arguments[] = { (char[]){ "fusermount3" }, (char[]){ "-u" }, (char[]){ "--" },
				    (char *)path, NULL };
	pid_t child;
	int status;
	errno = posix_spawnp(&child, arguments[0], NULL, NULL, arguments, environ);
	if (errno || waitpid(child, &status, 0) < 0)
		return tmt_fail_errno(err, "cannot run fusermount3");
	return status == 0 ? 0 : tmt_fail(err, EIO, "fusermount3 could not unmount it");
}

static int detach(const char *path, struct tmt_error *err)
{
	if (umount2(path, UMOUNT_NOFOLLOW) == 0)
		return 0;
	if (errno == EBUSY)
		return tmt_fail(
			err, EBUSY,
			"it is in use, and stays mounted; 'fuser -vm' shows by which programs");
	return errno == EPERM ? run_fusermount(path, err) : tmt_fail_errno(err, "cannot unmount");
}

/* Without the daemon's process to watch, the end of its lock on the container has to do. */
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

static void print_warnings(char *lines)
{
	for (char *line; (line = strsep(&lines, "\n"));)
		if (*line)
			tmt_log(TMT_WARNING, "%s", line);
}

static int unmount(const char *given, struct tmt_error *err)
{
	struct mount mount = { 0 };
	struct control_farewell farewell = { 0 };
	TMT_TRY(find_mount(given, &mount, err));
	int asked = ask_daemon(&mount, &farewell);
	bool can_watch = asked == 0 && farewell.pid_namespace == control_pid_namespace();
	TMT_AUTOCLOSE int process = can_watch ? (int)syscall(SYS_pidfd_open, farewell.pid, 0) : -1;

	TMT_TRY(detach(mount.path, err));
	wait_for_daemon(&mount, process);
	farewell.warnings[sizeof(farewell.warnings) - 1] = '\0';
	print_warnings(farewell.warnings);
	if (farewell.failed)
		return tmt_fail(err, EIO, "unmounted, but not all is saved in %s: %.*s",
				mount.source, (int)sizeof(farewell.failure), farewell.failure);
	if (asked == -ENOTCONN && mount.is_writable)
		return tmt_fail(err, EIO,
				"unmounted, but its daemon had died: %s has only the files "
				"that were closed by then",
				mount.source);
	return 0;
}

int command_unmount(struct invocation *invocation)
{
	struct tmt_error err;
	if (unmount(invocation->operands[0], &err) == 0)
		return EXIT_SUCCESS;
	tmt_error_prefix(&err, "%s", invocation->operands[0]);
	return messages_fail(&err);
}
