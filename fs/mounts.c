#include "mounts.h"

#include "base/path.h"

#include <fcntl.h>
#include <mntent.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>

#define OUR_TYPE "fuse.tensormount"

static const struct flag {
	const char *set_by, *cleared_by;
	unsigned long bit;
} flag_names[] = {
	{ "ro", "rw", MS_RDONLY },
	{ "noexec", "exec", MS_NOEXEC },
	{ "sync", "async", MS_SYNCHRONOUS },
	{ "noatime", "atime", MS_NOATIME },
};

void mount_apply_option(unsigned long *flags, const char *option)
{
	TMT_FOR_ARRAY(flag, flag_names)
		if (strcmp(option, flag->set_by) == 0)
			*flags |= flag->bit;
		else if (strcmp(option, flag->cleared_by) == 0)
			*flags &= ~flag->bit;
}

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

/* Asks the daemon nothing, since it may be dead or stuck. 0 if it cannot be told. */
static dev_t device_of(const char *path)
{
	struct statx status;
	return statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, 0, &status) == 0 ?
		       makedev(status.stx_dev_major, status.stx_dev_minor) :
		       0;
}

bool mount_find_other(const struct mount *mount, char out[static PATH_MAX])
{
	FILE *table = mount->device ? setmntent("/proc/self/mounts", "re") : NULL;
	if (!table)
		return false;
	bool is_found = false;
	char line[4 * PATH_MAX];
	for (struct mntent entry; !is_found && getmntent_r(table, &entry, line, sizeof(line));) {
		is_found = strcmp(entry.mnt_type, OUR_TYPE) == 0 &&
			   device_of(entry.mnt_dir) == mount->device;
		snprintf(out, PATH_MAX, "%s", entry.mnt_dir);
	}
	endmntent(table);
	return is_found;
}

int mount_find(const char *given, struct mount *mount, struct tmt_error *err)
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
		is_ours = strcmp(entry.mnt_type, OUR_TYPE) == 0;
		mount->flags = 0;
		TMT_FOR_ARRAY(flag, flag_names)
			mount->flags |= hasmntopt(&entry, flag->set_by) ? flag->bit : 0;
		snprintf(mount->source, sizeof(mount->source), "%s", entry.mnt_fsname);
	}
	endmntent(table);
	mount->device = is_ours ? device_of(mount->path) : 0;
	return is_ours ? 0 : tmt_fail(err, EINVAL, "no tensormount is mounted there");
}

#define IN_USE "'fuser -vm' shows by which programs"

int mount_set_flags(const struct mount *target, unsigned long flags, struct tmt_error *err)
{
	flags |= MS_REMOUNT | MS_NODEV | MS_NOSUID | (flags & MS_NOATIME ? 0 : MS_RELATIME);
	if (mount(NULL, target->path, NULL, flags, NULL) == 0)
		return 0;
	if (errno == EBUSY)
		return tmt_fail(err, EBUSY,
				"a file is open for writing, so it stays writable; " IN_USE);
	return errno == EPERM ? tmt_fail(err, EPERM, "only root can remount") :
				tmt_fail_errno(err, "cannot remount");
}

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

int mount_detach(const char *path, bool lazily, struct tmt_error *err)
{
	if (umount2(path, UMOUNT_NOFOLLOW | (lazily ? MNT_DETACH : 0)) == 0)
		return 0;
	if (errno == EBUSY)
		return tmt_fail(err, EBUSY, "it is in use, and stays mounted; " IN_USE);
	return errno == EPERM ? run_fusermount(path, lazily, err) :
				tmt_fail_errno(err, "cannot unmount");
}
