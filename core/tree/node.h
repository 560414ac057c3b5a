/* The inside of the tree, for its own files only: nodes, their kinds, and the tree's locks.
 *
 * Two locks guard a tree. The edit lock is held for a whole change, including the commit to the
 * disk, and guards the live model. The tree lock is held only for moments. Names, listings, records
 * and permissions are written under both, and so may be read under either. References and times
 * belong to the tree lock alone. */
#pragma once

#include "edit/draft.h"
#include "model/live_model.h"
#include "model/paths.h"
#include "tree/tree.h"

#include <limits.h>

struct tmt_file_ops;

/* What a kind of directory does. Those from create() on are the calls of tree.h with these names,
 * are called without a lock, and may be NULL if the directory cannot be changed so. */
struct tmt_directory_ops {
	/* Optional, and called without a lock. Brings the entries up to date, and may replace
	 * `*directory` by another that stands for it. */
	int (*enter)(struct tmt_node **directory);
	/* Optional, and called without a lock after that. Before a lookup, makes or updates the
	 * entry of that name; before a listing from its start, where the name is absent, all that
	 * are listed. */
	int (*provide)(struct tmt_node *directory, struct tmt_span name);
	/* These two need the tree lock, and give a node that may have no reference yet. They may be
	 * NULL for a directory whose entries are attached to it. next() moves `*cookie` to the next
	 * entry, and gives NULL after the last. */
	int (*look_up)(struct tmt_node *directory, struct tmt_span name, struct tmt_node **out);
	int (*next)(struct tmt_node *directory, uint64_t *cookie, char name[static NAME_MAX + 1],
		    struct tmt_node **out);

	/* These three give the new node with a reference. */
	int (*create)(struct tmt_place place, struct tmt_permissions permissions, int flags,
		      struct tmt_node **out, struct tmt_handle **handle, struct tmt_error *err);
	int (*mkdir)(struct tmt_place place, struct tmt_permissions permissions,
		     struct tmt_node **out, struct tmt_error *err);
	int (*link)(struct tmt_node *node, struct tmt_place place, struct tmt_node **out,
		    struct tmt_error *err);
	int (*remove)(struct tmt_place place, bool is_directory, struct tmt_error *err);
	/* Both places are in directories of this kind. */
	int (*rename)(struct tmt_place from, struct tmt_place to, unsigned flags,
		      struct tmt_error *err);
};

/* A kind of node. Every function is optional. */
struct tmt_node_kind {
	size_t size; /* of the kind's own structure, which starts with the node */
	/* Exactly one of these is set. */
	const struct tmt_directory_ops *directory;
	const struct tmt_file_ops *file;
	const char *link;    /* the target of a symbolic link */
	bool is_tensor_node; /* see tensor_node.h */
	bool is_state;	     /* a directory in .history, which stands for a tree of its own */
	bool has_derived_permissions; /* so chmod and chown are refused */
	/* A directory whose names can appear through another path of a writable mount. */
	bool has_volatile_names;
	bool has_mirrored_names; /* they come and go with those of a local directory */

	/* Does the slow work that describe() needs, without a lock. */
	void (*prepare)(struct tmt_node *node);
	/* Under the tree lock: sets the size, and corrects what the node's own fields got wrong. */
	void (*describe)(struct tmt_node *node, struct tmt_entry *entry);
	/* Without a lock, answers in place of tmt_xattr_get(), or if `name` is NULL of
	 * tmt_xattr_list(). */
	int (*get_xattr)(struct tmt_node *node, const char *name, struct tmt_buffer *out);
	/* Called under the tree lock when the last reference has gone. */
	void (*release)(struct tmt_node *node);
	/* Called after that, without the tree lock. */
	void (*free)(struct tmt_node *node);
};

/* A directory's entries in the order of their cookies, which are readdir(3)'s positions. */
struct tmt_listing {
	struct tmt_buffer slots;
	uint64_t last_cookie;
	size_t child_count, directory_count;
};

struct tmt_node {
	struct tmt_dirent entry;
	const struct tmt_node_kind *kind;
	struct tmt_tree *tree;
	struct tmt_node *previous, *next; /* among all nodes */
	struct tmt_listing *listing;	  /* NULL until a directory has had an entry */
	struct tmt_staged *staged;	  /* while an edit is changing it; see edit.h */
	/* The node that this one shows in a view, of which it holds a reference. Such a node is
	 * made on demand, and is in no directory. */
	struct tmt_node *target;
	uint64_t cookie; /* in its parent's listing; 0 if it is not listed */
	uint64_t inode;
	uint64_t references; /* being in a directory counts as one */
	struct tmt_permissions permissions;
	atomic_uint small_reads;
	struct timespec atime, mtime, ctime;
};

enum { TMT_RECENT_CONTENTS = 8 };

struct tmt_tree {
	struct tmt_container *container;
	struct tmt_editor editor; /* its store is NULL if the tree is read-only */
	struct tmt_node *root, *attributes_directory;
	struct tmt_node *side_files; /* .as/hf, if side files can be edited there; else NULL */
	/* For a tree within a mirror or .history, the node that owns it. A reference that is lent
	 * to one of this tree's nodes is also one to the host. */
	struct tmt_node *host;
	/* Optional. Called without a lock as a file is opened, which is in `handles` by then. */
	int (*before_open)(struct tmt_tree *tree, struct tmt_error *err);
	/* Optional. Takes the place of a directory's link(), from this tree into its host's. */
	int (*link_out)(struct tmt_node *node, struct tmt_place place, struct tmt_node **out,
			struct tmt_error *err);
	tmt_tree_observer *observer;
	void *observer_context;
	atomic_uint open_writers, losses;
	const char *mountpoint; /* may be NULL */
	/* One index or header is made at a time, since each takes the memory of its whole text. */
	pthread_mutex_t generator_lock;

	pthread_mutex_t edit_lock;
	struct tmt_live_model model;

	/* Written under both locks. */
	struct tmt_table names;
	uint64_t generation;	   /* rises with each change to the model */
	struct timespec mtime;	   /* of the latest change */
	mode_t model_mode;	   /* see views/views.h */
	atomic_bool mode_is_stale; /* may be read without a lock */

	pthread_mutex_t lock;
	struct tmt_node *nodes, *released; /* the latter are freed when the lock is let go */
	struct tmt_handle *handles;
	size_t directory_count; /* among the tensors */
	/* Compressed files that were closed lately keep their decoders and cached blocks. */
	struct tmt_node *recent[TMT_RECENT_CONTENTS];
	size_t next_recent;
};

struct tmt_tree *tmt_tree_lock(struct tmt_tree *tree);
void tmt_tree_unlock_at(struct tmt_tree **tree);

/* Each holds its lock until the end of the enclosing block. */
#define TMT_TREE_LOCKED(tree)                                                                      \
	TMT_CLEANUP(tmt_tree_unlock_at)                                                            \
	__attribute__((unused)) struct tmt_tree *tree_held_ = tmt_tree_lock(tree)
#define TMT_EDIT_LOCKED(tree)                                                                      \
	TMT_LOCK_RANK(TMT_RANK_EDIT);                                                              \
	TMT_CLEANUP(tmt_unlock_at)                                                                 \
	__attribute__((unused)) pthread_mutex_t *edit_held_ = tmt_lock(&(tree)->edit_lock)
#define TMT_GENERATOR_LOCKED(tree)                                                                 \
	TMT_LOCK_RANK(TMT_RANK_GENERATOR);                                                         \
	TMT_LOCKED(&(tree)->generator_lock)

/* Reading the structure. These need either lock. */

static inline struct tmt_node *tmt_node_parent(const struct tmt_node *node)
{
	return (struct tmt_node *)node->entry.parent;
}

static inline struct tmt_node *tmt_node_child(const struct tmt_node *directory,
					      struct tmt_span name)
{
	return (struct tmt_node *)tmt_paths_find(&directory->tree->names, &directory->entry, name);
}

static inline struct tmt_span tmt_node_component(const struct tmt_node *node)
{
	return tmt_dirent_component(&node->entry);
}

static inline size_t tmt_node_child_count(const struct tmt_node *node)
{
	return node->listing ? node->listing->child_count : 0;
}

/* The first listed child whose cookie is above `cookie`, or NULL. */
struct tmt_node *tmt_node_child_after(const struct tmt_node *directory, uint64_t cookie);

#define TMT_FOR_CHILDREN(child, directory)                                                         \
	for (struct tmt_node * (child) = tmt_node_child_after((directory), 0); (child);            \
	     (child) = tmt_node_child_after((directory), (child)->cookie))

/* The listed node that follows `node` in a depth-first walk from `top`, or NULL. */
struct tmt_node *tmt_node_walk(const struct tmt_node *top, const struct tmt_node *node);

/* Visits `top` and all that is listed below it. */
#define TMT_FOR_SUBTREE(node, top)                                                                 \
	for (struct tmt_node * (node) = (top); (node); (node) = tmt_node_walk((top), (node)))

bool tmt_node_is_attached(const struct tmt_node *node);
size_t tmt_node_depth(const struct tmt_node *node);

/* These need the tree lock; and those that change a directory, the edit lock too. */

/* A node that is in no directory, with one reference. NULL without memory. */
struct tmt_node *tmt_node_new(struct tmt_tree *tree, const struct tmt_node_kind *kind);

/* The same in zeroed memory of the kind's size, whose `entry` may have been filled in. */
void tmt_node_init(struct tmt_node *node, struct tmt_tree *tree, const struct tmt_node_kind *kind);

void tmt_node_unref(struct tmt_node *node, uint64_t references);

/* Reserves a cookie at the end of a directory's listing, until the next is reserved there. 0
 * without memory. */
uint64_t tmt_node_new_cookie(struct tmt_node *directory);

/* Lists a node in its parent, under a cookie that is reserved or was just vacated. */
void tmt_node_list(struct tmt_node *node, uint64_t cookie);

/* Puts a named node in a directory, listed unless `cookie` is 0; or takes it out. Neither changes
 * its references. */
void tmt_node_attach(struct tmt_node *directory, struct tmt_node *node, uint64_t cookie);
void tmt_node_detach(struct tmt_node *node);

/* Makes a node in a directory, which holds its one reference. NULL without memory. */
struct tmt_node *tmt_node_add(struct tmt_node *directory, const struct tmt_node_kind *kind,
			      const char *name, bool is_listed);

/* Detaches a node, and drops its directory's reference. */
void tmt_node_remove(struct tmt_node *node);

/* For a directory's release(): removes its listed entries, and the unlisted ones of these names. */
void tmt_node_remove_children(struct tmt_node *directory, const char *const *unlisted);

/* Sets its ctime to now, and with `content_too` its mtime. */
void tmt_node_touch(struct tmt_node *node, bool content_too);

/* These are called without the tree lock. */

#define TMT_STATE_IS_READ_ONLY "an earlier state cannot be changed"

/* -EROFS, and what to do about it. */
int tmt_tree_check_writable(const struct tmt_tree *tree, struct tmt_error *err);

/* As tmt_tree_lookup(), but without the status, which can be slow to work out. */
int tmt_node_find(struct tmt_node *directory, struct tmt_span name, struct tmt_node **out);

/* Tells the observer of a change; `name` is as for tmt_tree_observer. */
void tmt_tree_notify(const struct tmt_node *node, const char *name);

/* Frees a node and all that follow it through `next`. No other thread may be using them. */
void tmt_node_free_list(struct tmt_node *node);

/* A tree with only a root, of this kind. Release it with tmt_tree_free(), even after a failure. */
int tmt_build_empty(struct tmt_container *container, const struct tmt_node_kind *root,
		    struct tmt_tree **out, struct tmt_error *err);

/* The tree of a container that holds one model: its tensors, .meta and .as. */
int tmt_build_model(struct tmt_container *container, struct tmt_tree **out, struct tmt_error *err);
