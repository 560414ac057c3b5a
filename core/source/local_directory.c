/* A directory of the local filesystem as a source, and who may read each of its entries. */
#include "base/log.h"
#include "source/directory.h"
#include "source/file.h"
#include "source/links.h"

#include <dirent.h>
#include <fcntl.h>

static bool is_own_ancestor(const struct tmt_directory_entry *entry)
{
	TMT_AUTOFREE char *above = strdup(entry->path);
	struct stat other;
	for (char *slash; above && (slash = strrchr(above, '/'));) {
		*slash = '\0';
		if (stat(*above ? above : "/", &other) == 0 &&
		    other.st_dev == entry->status.device && other.st_ino == entry->status.inode)
			return true;
	}
	return false;
}

/* Narrows `permissions` by each directory of `path` that ends after its first `from` bytes. */
static void narrow_by_ancestors(struct tmt_permissions *permissions, char *path, size_t from)
{
	struct stat status;
	for (char *slash = path + from; *slash && (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		if (stat(path, &status) == 0)
			tmt_permissions_narrow(permissions, tmt_permissions_of(path, &status),
					       X_OK);
		*slash = '/';
	}
}

static int local_examine(const struct tmt_source *directory, struct tmt_directory_entry *entry,
			 struct tmt_error *err)
{
	struct stat status;
	TMT_TRY(tmt_file_check_outside(entry->path, err));
	TMT_AUTOFREE char *real = realpath(entry->path, NULL);
	if (!real || lstat(real, &status) < 0)
		return tmt_fail_errno(err, "cannot examine it");
	ssize_t inside = tmt_path_inside(real, directory->name);
	entry->kind = S_ISDIR(status.st_mode) ? TMT_ENTRY_DIRECTORY :
		      S_ISREG(status.st_mode) ? TMT_ENTRY_PLAIN :
						TMT_ENTRY_UNUSABLE;
	entry->size = (uint64_t)status.st_size;
	entry->mtime = status.st_mtim;
	entry->status = (struct tmt_entry_status){
		.is_known = true,
		.device = status.st_dev,
		.inode = status.st_ino,
		.stamp = tmt_file_stamp(&status),
		.is_outside = inside < 0,
		.permissions = tmt_permissions_of(real, &status),
	};
	struct tmt_permissions *permissions = &entry->status.permissions;
	narrow_by_ancestors(permissions, real, inside < 0 ? 0 : (size_t)inside);
	/* An access control list can let our user in where the mode that is shown would not. */
	mode_t our_bit = permissions->uid == geteuid()					 ? S_IRUSR :
			 group_member(permissions->gid) || permissions->gid == getegid() ? S_IRGRP :
											   S_IROTH;
	if (geteuid() != 0 && !(permissions->mode & our_bit) && eaccess(real, R_OK) == 0) {
		permissions->uid = geteuid();
		permissions->mode |= S_ISDIR(status.st_mode) ? S_IRUSR | S_IXUSR : S_IRUSR;
	}
	return 0;
}

bool tmt_path_is_outdated(const char *path, uint64_t stamp)
{
	struct stat status;
	struct tmt_error ignored;
	return tmt_file_check_outside(path, &ignored) < 0 || stat(path, &status) < 0 ||
	       tmt_file_stamp(&status) != stamp;
}

int tmt_local_directory_visit(const struct tmt_source *directory, const char *parent,
			      const char *name, tmt_directory_visitor *visit, void *context,
			      struct tmt_error *err)
{
	TMT_BUFFER(path);
	tmt_buffer_printf(&path, "%s/%s", parent, name);
	TMT_TRY(tmt_buffer_check(&path, err));
	struct tmt_directory_entry entry = { TMT_ENTRY_UNUSABLE, name,
					     .path = tmt_buffer_string(&path) };
	int rc = local_examine(directory, &entry, err);
	if (rc == -ENOENT && faccessat(AT_FDCWD, entry.path, F_OK, AT_SYMLINK_NOFOLLOW) < 0)
		return 0;
	if (rc == -EIO || tmt_source_failure_is_transient(directory, rc))
		return tmt_fail_in(err, rc, "%s", entry.path);
	if (rc == 0 && entry.kind == TMT_ENTRY_UNUSABLE)
		tmt_error_set(err, "it is not a regular file");
	if (entry.kind != TMT_ENTRY_DIRECTORY || !is_own_ancestor(&entry))
		return visit(context, &entry, err);
	tmt_log_once(TMT_WARNING, "%s is left out: it leads in a circle", entry.path);
	return 0;
}

static int local_list(struct tmt_source *directory, const char *path, tmt_directory_visitor *visit,
		      void *context, struct tmt_error *err)
{
	TMT_AUTOFREE struct dirent **entries = NULL;
	int count = scandir(path, &entries, NULL, versionsort), rc = 0;
	if (count < 0)
		return tmt_fail_errno(err, "%s: cannot read the directory", path);
	for (int i = 0; i < count; i++) {
		const char *name = entries[i]->d_name;
		if (rc == 0 && strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
			rc = tmt_local_directory_visit(directory, path, name, visit, context, err);
		free(entries[i]);
	}
	return rc;
}

static int local_open(struct tmt_source *directory, const char *path, struct tmt_source **out,
		      struct tmt_error *err)
{
	return tmt_file_open(path, out, err);
}

static const struct tmt_source_ops local_ops = {
	.directory =
		&(const struct tmt_directory_source_ops){ local_list, local_open, local_examine },
};

int tmt_local_directory_open(const char *path, struct tmt_source **out, struct tmt_error *err)
{
	struct stat status;
	TMT_AUTOFREE char *real = realpath(path, NULL);
	if (!real || stat(real, &status) < 0)
		return tmt_fail_errno(err, "cannot resolve the path");
	size_t size = strlen(real) + 1;
	struct tmt_source *directory = malloc(sizeof(*directory) + size);
	if (!directory)
		return tmt_fail_memory(err);
	tmt_source_init(directory, &local_ops, memcpy(directory + 1, real, size), 0);
	directory->mtime = status.st_mtim;
	*out = directory;
	return 0;
}
