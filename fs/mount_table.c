#include "mount_table.h"

#include "base/path.h"

#include <mntent.h>
#include <stdio.h>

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

int mount_table_find(const char *given, struct mount *mount, struct tmt_error *err)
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
