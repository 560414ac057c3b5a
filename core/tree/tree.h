/* A container as a tree of files: all that a mount shows, and all that it can change.
 *
 * Every call is thread-safe. One that fails returns the negative errno that a program should get
 * (but -EBADMSG for damaged data), and fills `err`, which must start empty, only where an errno
 * would not explain it. */
#pragma once

#include "edit/reading.h"
#include "open/container.h"

#include <sys/statvfs.h>

struct tmt_tree;
struct tmt_node;
struct tmt_handle;

/* The container must outlive the tree. */
int tmt_tree_new(struct tmt_container *container, struct tmt_tree **out, struct tmt_error *err);

/* Without tmt_tree_finish(), leaves the container as a kill would. Takes NULL too. */
void tmt_tree_free(struct tmt_tree *tree);
TMT_DEFINE_CLEANUP(tmt_tree_free, struct tmt_tree)
#define TMT_AUTOTREE TMT_CLEANUP(tmt_tree_free_at)

bool tmt_tree_is_writable(const struct tmt_tree *tree);

/* For the paths in commands that messages suggest. `path` must outlive the tree. */
void tmt_tree_set_mountpoint(struct tmt_tree *tree, const char *path);

/* Needs no reference. */
struct tmt_node *tmt_tree_root(const struct tmt_tree *tree);

/* Logs a failure, with the names of the container and of the node. */
void tmt_tree_report(const struct tmt_node *node, const struct tmt_error *err);

/* Called when a change through one path alters what another shows, so that caches can be dropped.
 * `name` is an entry of the directory `node` that has changed; or NULL if the content of the file
 * `node` has; or empty if only its status has. The observer may block for a moment. */
typedef void tmt_tree_observer(void *context, const struct tmt_node *node, const char *name);

/* Call it before the tree is shared. tmt_tree_finish() ends it. */
void tmt_tree_observe(struct tmt_tree *tree, tmt_tree_observer *observer, void *context);

/* Lookups and listings. */

struct tmt_entry {
	struct tmt_node *node;
	struct stat status;
	/* Whether the name or the status may change without a call that asks for it. */
	bool is_volatile;
	/* It follows a file outside, so cache its name and status only briefly. */
	bool is_mirrored;
};

/* Each entry that a call returns holds a reference to its node, for tmt_tree_forget(). After
 * -ENOENT, `is_volatile` and `is_mirrored` say whether the name may appear by itself. */
int tmt_tree_lookup(struct tmt_node *directory, const char *name, struct tmt_entry *out);

/* Looks up each component of a path from the root. */
int tmt_tree_resolve(struct tmt_tree *tree, const char *path, struct tmt_entry *out);

/* The target of a symbolic link, or NULL for another node. */
const char *tmt_tree_link_target(const struct tmt_node *node);

/* Whether a directory's listing stays the same for as long as its node lives. */
bool tmt_tree_listing_is_fixed(const struct tmt_node *directory);

/* Drops references. */
void tmt_tree_forget(struct tmt_node *node, uint64_t references);

/* The entry gets no reference of its own. */
void tmt_tree_stat(struct tmt_node *node, struct tmt_entry *out);

/* Gets an entry, and the cookie that continues after it. Returns false if it has no room for it.
 * For "." and ".." the node is NULL. */
typedef bool tmt_tree_lister(void *context, const char *name, const struct tmt_entry *entry,
			     uint64_t cookie);

/* Lists from a cookie, 0 at first. With `reference`, each node that is accepted gets one. */
int tmt_tree_list(struct tmt_node *directory, uint64_t cookie, bool reference,
		  tmt_tree_lister *accept, void *context);

int tmt_tree_statfs(struct tmt_tree *tree, struct statvfs *out);

/* Files. */

/* What is known of a file, for choosing how to cache it. */
struct tmt_file_traits {
	uint64_t size;
	bool is_generated;    /* its content is generated when it is opened */
	bool was_changed;     /* during this mount */
	unsigned small_reads; /* as counted by tmt_handle_note_small_read(), over all its opens */
};

/* -ESTALE if another node has taken its name, which a lookup will find.
 * Honours the access mode and O_TRUNC. Opening a remote tensor for writing downloads it, unless
 * O_NONBLOCK leaves that to the first change. */
int tmt_tree_open(struct tmt_node *node, int flags, struct tmt_handle **out, struct tmt_error *err);

struct tmt_file_traits tmt_handle_traits(const struct tmt_handle *handle);

/* Gives fewer bytes only at the end of the file. */
int tmt_handle_read(struct tmt_handle *handle, size_t len, uint64_t offset,
		    struct tmt_read_result *out, struct tmt_error *err);

/* Reads a whole file as it is opened, for the kernel's cache. False unless this is its first open,
 * and it is at most `limit` bytes that are raw, local and cannot change. */
bool tmt_handle_preload(struct tmt_handle *handle, size_t limit, struct tmt_read_result *out);

/* Notes a read that the kernel's page cache would have served better. */
void tmt_handle_note_small_read(struct tmt_handle *handle);

#define TMT_APPEND UINT64_MAX /* as an offset: the end of the file */
int tmt_handle_write(struct tmt_handle *handle, struct tmt_span bytes, uint64_t offset,
		     struct tmt_error *err);

/* Clears the set-user-ID and set-group-ID bits, as a change by an unprivileged user must. Returns
 * whether the mode has changed. */
bool tmt_handle_clear_setid(struct tmt_handle *handle);

/* Notes that writes come from a mapping, and so may have no close after them. */
void tmt_handle_note_mapped(struct tmt_handle *handle);

/* As fallocate(2). */
int tmt_handle_allocate(struct tmt_handle *handle, int mode, uint64_t offset, uint64_t len,
			struct tmt_error *err);

/* For each close(2): commits what this handle has written. */
int tmt_handle_flush(struct tmt_handle *handle, struct tmt_error *err);

/* Commits the file as it is, and syncs the container. */
int tmt_handle_sync(struct tmt_handle *handle, struct tmt_error *err);

/* Commits what is left, and frees the handle. A failure is logged, and counted as a loss. */
int tmt_handle_release(struct tmt_handle *handle);

/* Frees a handle that never reached a program, and undoes the truncation that opening made. */
void tmt_handle_abandon(struct tmt_handle *handle);

/* `handle` is NULL for truncate(2), which commits at once. */
int tmt_tree_truncate(struct tmt_node *node, struct tmt_handle *handle, uint64_t size,
		      struct tmt_error *err);

/* Names. */

struct tmt_place {
	struct tmt_node *directory;
	const char *name;
};

/* Creates and opens a file. `flags` are those of open(2). */
int tmt_tree_create(struct tmt_place place, struct tmt_permissions permissions, int flags,
		    struct tmt_entry *out, struct tmt_handle **handle, struct tmt_error *err);
int tmt_tree_mkdir(struct tmt_place place, struct tmt_permissions permissions,
		   struct tmt_entry *out, struct tmt_error *err);

/* Makes a separate file that shares the stored bytes. */
int tmt_tree_link(struct tmt_node *node, struct tmt_place place, struct tmt_entry *out,
		  struct tmt_error *err);

/* unlink(2), or with `is_directory` rmdir(2). */
int tmt_tree_remove(struct tmt_place place, bool is_directory, struct tmt_error *err);

/* `flags` are those of renameat2(2). */
int tmt_tree_rename(struct tmt_place from, struct tmt_place to, unsigned flags,
		    struct tmt_error *err);

/* Modes, owners and times, which last as long as the tree. NULL leaves one as it is. */
struct tmt_status_change {
	const mode_t *mode;
	const uid_t *uid;
	const gid_t *gid;
	const struct timespec *atime, *mtime;
};

/* -EPERM for another mode or owner on a file whose own follow from what it shows. */
int tmt_tree_set_status(struct tmt_node *node, const struct tmt_status_change *change);

/* Extended attributes. Names outside "user." give -EOPNOTSUPP. */

int tmt_xattr_get(struct tmt_node *node, const char *name, struct tmt_buffer *out);

/* Adds each name with a NUL behind it. */
int tmt_xattr_list(struct tmt_node *node, struct tmt_buffer *out);

/* An absent value removes it. `flags` are those of setxattr(2). */
int tmt_xattr_set(struct tmt_node *node, const char *name, struct tmt_span value, int flags,
		  struct tmt_error *err);

/* Saving. */

/* Returns once all that is committed would survive power loss. */
int tmt_tree_sync(struct tmt_tree *tree, struct tmt_error *err);

/* Notes that changes were lost without their writer being told. */
void tmt_tree_count_loss(struct tmt_tree *tree);

/* Does the slow part of finishing while the tree is still in use, and adds a line for each thing
 * that the user should know before it goes. Fails if anything is or will be lost, or with -EDOM if
 * all is saved but some dtype, shape or layout does not fit its bytes. */
int tmt_tree_prepare_finish(struct tmt_tree *tree, struct tmt_buffer *warnings,
			    struct tmt_error *err);

/* Leaves the container complete. No other call may be running, and only tmt_tree_free() may
 * follow. What a program has written and not closed is dropped rather than passed off as whole.
 * With `interrupted`, files may still be open, so that also goes for truncations and mappings.
 * Fails as tmt_tree_prepare_finish() does. */
int tmt_tree_finish(struct tmt_tree *tree, bool interrupted, struct tmt_error *err);
