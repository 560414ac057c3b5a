/* Reading a directory that is a source: which of its files hold tensors, and who may read them. */
#pragma once

#include "base/permissions.h"
#include "open/container.h"

enum tmt_entry_kind { TMT_ENTRY_PLAIN, TMT_ENTRY_DIRECTORY, TMT_ENTRY_CONTAINER };

/* What the filesystem says of a local entry, after following its links. */
struct tmt_entry_status {
	dev_t device;
	ino_t inode;
	mode_t type;
	bool is_outside; /* of the source directory */
	/* The file's own, less the rights of those who could not reach it where it really lies. */
	struct tmt_permissions permissions;
};

struct tmt_directory_entry {
	enum tmt_entry_kind kind;
	const char *name;
	const char *path; /* links are not resolved, so that shards are found beside it */
	uint64_t size;
	struct timespec mtime;
	struct tmt_entry_status status; /* zeroed for a remote entry */
};

typedef int tmt_directory_visitor(void *context, const struct tmt_directory_entry *entry,
				  struct tmt_error *err);

/* Visits the entries of `path`, a directory within the source `root`, in natural order. Warns of
 * those that it leaves out: special files, broken links, links that lead in a circle or into the
 * mount, and plain files outside `root`. One with the name of a tensor file is never left out: it
 * is a container that fails to open. */
int tmt_directory_read(const struct tmt_container *root, const char *path,
		       tmt_directory_visitor *visit, void *context, struct tmt_error *err);

/* Fills in the size, time and status of the local entry at `entry->path`. */
int tmt_directory_examine(const struct tmt_container *root, struct tmt_directory_entry *entry,
			  struct tmt_error *err);

/* Whether a short search proves that the source `root` has no tensor file. */
bool tmt_directory_lacks_tensors(const struct tmt_container *root);
