#include "open/directory.h"

#include "base/log.h"
#include "format/recognize.h"
#include "source/file.h"
#include "source/links.h"

#include <dirent.h>
#include <fnmatch.h>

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

int tmt_directory_examine(const struct tmt_container *root, struct tmt_directory_entry *entry,
			  struct tmt_error *err)
{
	struct stat status;
	TMT_TRY(tmt_file_check_outside(entry->path, err));
	TMT_AUTOFREE char *real = realpath(entry->path, NULL);
	if (!real || lstat(real, &status) < 0)
		return tmt_fail_errno(err, "cannot examine it");
	ssize_t inside = tmt_path_inside(real, root->directory);
	entry->size = (uint64_t)status.st_size;
	entry->mtime = status.st_mtim;
	entry->status = (struct tmt_entry_status){
		.device = status.st_dev,
		.inode = status.st_ino,
		.type = status.st_mode & S_IFMT,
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

struct listing {
	const struct tmt_container *root;
	const char *directory;
	tmt_directory_visitor *visit;
	void *context;
	struct tmt_buffer
		first_parts; /* the names of splits' first parts so far, each between slashes */
};

/* The first part of a GGUF split stands for all of it. A part without a first one stays a
 * container, so that the broken split is not taken for plain files. */
static bool is_later_part(struct listing *listing, const char *name)
{
	static const char pattern[] =
		"*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9].gguf";
	if (fnmatch(pattern, name, FNM_CASEFOLD) != 0)
		return false;
	TMT_BUFFER(first);
	tmt_buffer_printf(&first, "/%s/", name);
	if (first.failed)
		return false;
	char *number = first.bytes + first.len - strlen("00001-of-00002.gguf/");
	if (strncmp(number, "00001", 5) == 0) {
		tmt_buffer_add_span(&listing->first_parts, tmt_buffer_span(&first));
		return false;
	}
	memset(number, '0', 4);
	number[4] = '1';
	return memmem(tmt_buffer_span(&listing->first_parts).bytes, listing->first_parts.len,
		      first.bytes, first.len);
}

/* Sets the kind of a local entry, or says why it is left out. */
static int classify(struct listing *listing, struct tmt_directory_entry *entry,
		    struct tmt_error *err)
{
	TMT_TRY(tmt_directory_examine(listing->root, entry, err));
	if (S_ISDIR(entry->status.type)) {
		entry->kind = TMT_ENTRY_DIRECTORY;
		return is_own_ancestor(entry) ? tmt_fail(err, ELOOP, "it leads in a circle") : 0;
	}
	if (!S_ISREG(entry->status.type))
		return tmt_fail(err, ENODEV, "it is not a regular file");
	int has_tensors = tmt_is_tensor_file(listing->root->runtime, entry->path, err);
	TMT_TRY(has_tensors);
	entry->kind = has_tensors && !is_later_part(listing, entry->name) ? TMT_ENTRY_CONTAINER :
									    TMT_ENTRY_PLAIN;
	if (!has_tensors && entry->status.is_outside && !listing->root->options.outside_links)
		return tmt_fail(
			err, EPERM,
			"a link leads out of the folder; if you trust it, pass -o outside_links");
	return 0;
}

static int visit_local(struct listing *listing, const char *name, struct tmt_error *err)
{
	TMT_BUFFER(path);
	tmt_buffer_printf(&path, "%s/%s", listing->directory, name);
	TMT_TRY(tmt_buffer_check(&path, err));
	struct tmt_directory_entry entry = { .name = name, .path = tmt_buffer_string(&path) };
	int rc = classify(listing, &entry, err);
	if (rc == 0)
		return listing->visit(listing->context, &entry, err);
	if (rc == -EIO || tmt_source_failure_may_pass(listing->root->source, rc))
		return tmt_fail_in(err, rc, "%s", entry.path);
	if (entry.kind != TMT_ENTRY_DIRECTORY && !S_ISREG(entry.status.type) &&
	    tmt_is_tensor_file_name(name)) {
		entry.kind = TMT_ENTRY_CONTAINER;
		entry.status.permissions =
			(struct tmt_permissions){ geteuid(), getegid(), S_IRUSR };
		return listing->visit(listing->context, &entry, err);
	}
	tmt_log(TMT_WARNING, "%s is left out: %s", entry.path, err->text);
	return 0;
}

static int visit_remote(void *context, const struct tmt_remote_entry *found, struct tmt_error *err)
{
	struct listing *listing = context;
	TMT_BUFFER(path);
	tmt_buffer_printf(&path, "%s/%s", listing->directory, found->name);
	TMT_TRY(tmt_buffer_check(&path, err));
	struct tmt_directory_entry entry = {
		.kind = found->is_directory ? TMT_ENTRY_DIRECTORY : TMT_ENTRY_PLAIN,
		.name = found->name,
		.path = tmt_buffer_string(&path),
		.size = found->size,
		.mtime = found->mtime,
	};
	if (!found->is_directory && tmt_is_tensor_file_name(found->name) &&
	    !is_later_part(listing, found->name))
		entry.kind = TMT_ENTRY_CONTAINER;
	return listing->visit(listing->context, &entry, err);
}

static int read_local(struct listing *listing, struct tmt_error *err)
{
	TMT_AUTOFREE struct dirent **entries = NULL;
	int count = scandir(listing->directory, &entries, NULL, versionsort), rc = 0;
	if (count < 0)
		return tmt_fail_errno(err, "%s: cannot read the directory", listing->directory);
	for (int i = 0; i < count; i++) {
		const char *name = entries[i]->d_name;
		if (rc == 0 && strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
			rc = visit_local(listing, name, err);
		free(entries[i]);
	}
	return rc;
}

int tmt_directory_read(const struct tmt_container *root, const char *path,
		       tmt_directory_visitor *visit, void *context, struct tmt_error *err)
{
	struct listing listing = { root, path, visit, context, { 0 } };
	int rc = root->remote ? tmt_remote_list(root->remote, path, visit_remote, &listing, err) :
				read_local(&listing, err);
	tmt_buffer_free(&listing.first_parts);
	return rc;
}

struct search {
	const struct tmt_container *root;
	unsigned budget; /* a directory costs more of it than a file */
};

static int search_entry(void *context, const struct tmt_directory_entry *entry,
			struct tmt_error *err)
{
	struct search *search = context;
	unsigned cost = entry->kind == TMT_ENTRY_DIRECTORY ? 100 : 1;
	if (entry->kind == TMT_ENTRY_CONTAINER || search->budget < cost)
		return -ECANCELED;
	search->budget -= cost;
	return entry->kind == TMT_ENTRY_DIRECTORY ?
		       tmt_directory_read(search->root, entry->path, search_entry, search, err) :
		       0;
}

bool tmt_directory_lacks_tensors(const struct tmt_container *root)
{
	struct tmt_error ignored;
	struct search search = { root, .budget = root->remote ? 99 : 2000 };
	return tmt_directory_read(root, root->directory, search_entry, &search, &ignored) == 0;
}
