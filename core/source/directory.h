/* A directory as a source: a tree of files that can be listed and opened, local or remote.
 *
 * A path within it is the source's name, with "/ENTRY" added any number of times. All calls are
 * thread-safe. */
#pragma once

#include "source/source.h"

enum tmt_entry_kind {
	TMT_ENTRY_PLAIN,
	TMT_ENTRY_DIRECTORY,
	TMT_ENTRY_CONTAINER, /* a tensor file; only open/directory.h tells it from a plain one */
	TMT_ENTRY_UNUSABLE,  /* a special file, or a link that cannot be followed */
};

/* What the filesystem says of an entry, after following its links. */
struct tmt_entry_status {
	bool is_known; /* false for an entry on a server, which has none of the rest */
	dev_t device;
	ino_t inode;
	uint64_t stamp;	 /* as in tmt_source */
	bool is_outside; /* whether a link leads out of the source */
	/* The file's own, less the rights of users who cannot reach its real path. */
	struct tmt_permissions permissions;
};

struct tmt_directory_entry {
	enum tmt_entry_kind kind;
	const char *name;
	const char *path; /* links are not resolved, so that shards are found beside it */
	uint64_t size;
	struct timespec mtime;
	struct tmt_entry_status status;
};

/* Whether a local path is no longer what it was when it had this stamp. */
bool tmt_path_is_outdated(const char *path, uint64_t stamp);

/* For an entry that is TMT_ENTRY_UNUSABLE, `err` says why on entry to the call. */
typedef int tmt_directory_visitor(void *context, const struct tmt_directory_entry *entry,
				  struct tmt_error *err);

struct tmt_directory_source_ops {
	int (*list)(struct tmt_source *directory, const char *path, tmt_directory_visitor *visit,
		    void *context, struct tmt_error *err);
	int (*open)(struct tmt_source *directory, const char *path, struct tmt_source **out,
		    struct tmt_error *err);
	/* NULL if entries have no status. */
	int (*examine)(const struct tmt_source *directory, struct tmt_directory_entry *entry,
		       struct tmt_error *err);
};

/* Opens a local directory, whose name is then its real path. remote.h opens the other kind. */
int tmt_local_directory_open(const char *path, struct tmt_source **out, struct tmt_error *err);

static inline bool tmt_source_is_directory(const struct tmt_source *source)
{
	return source->ops->directory;
}

/* Visits the entries of the directory `path` in natural order. Leaves out, with a warning, a
 * directory that contains itself and a server's name that no file can have. */
int tmt_source_list(struct tmt_source *directory, const char *path, tmt_directory_visitor *visit,
		    void *context, struct tmt_error *err);

/* Visits only the entry `name` of the local directory `parent`, unless there is none. */
int tmt_local_directory_visit(const struct tmt_source *directory, const char *parent,
			      const char *name, tmt_directory_visitor *visit, void *context,
			      struct tmt_error *err);

/* A source that only stands for the directory `path`: it has that name, and its siblings are the
 * files in it. It borrows `directory`. NULL without memory. */
struct tmt_source *tmt_source_of_folder(struct tmt_source *directory, const char *path);

/* Opens the file at `path`. */
int tmt_source_open_entry(struct tmt_source *directory, const char *path, struct tmt_source **out,
			  struct tmt_error *err);

/* Fills in the kind, size, time and status that `entry->path` has now. Leaves an entry on a server
 * as it is. */
int tmt_source_examine(const struct tmt_source *directory, struct tmt_directory_entry *entry,
		       struct tmt_error *err);
