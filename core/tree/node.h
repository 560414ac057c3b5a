/* The inside of the tree, for its own files only.
 *
 * Locks are taken in this order: a file's content, the tree, the store. Unless it says otherwise,
 * all that is declared here needs the tree's lock. Reading a tensor takes only its content's. */
#pragma once

#include "edit/content.h"
#include "model/attributes.h"
#include "model/type_spec.h"
#include "tree/tree.h"

#include <limits.h>

/* Deep enough for any name of 1,024 bytes, and shallow enough to recurse. */
enum { TMT_MAX_DEPTH = 512 };

/* A directory takes memory, and a short name can ask for hundreds. */
static inline size_t tmt_max_directories(size_t tensors)
{
	return 32768 + 4 * tensors;
}

enum tmt_area {
	TMT_AREA_TENSORS,
	TMT_AREA_META,	     /* what cannot be written of .meta and .as */
	TMT_AREA_NPY,	     /* .as/npy and all in it */
	TMT_AREA_ATTRIBUTES, /* .meta/attrs and its files */
};

/* How the container holds a node. */
enum tmt_role {
	TMT_UNSAVED, /* not at all: a plain directory, or a file that has yet to be committed */
	TMT_TENSOR,  /* as a tensor, under its record's key */
	TMT_PART,    /* as a part of its directory's tensor */
};

/* A file in the tensors' area always has a record, of one part called "data", which describes its
 * committed bytes. A directory has one if it is a tensor or has been given attributes. */
struct tmt_record {
	struct tmt_tensor *tensor;
	bool is_owned; /* rather than the model's */
	enum tmt_role role;
	struct tmt_type_spec *wanted; /* NULL unless it says more than the tensor does */
	char *mismatch;		      /* why `wanted` is not in effect, if the user should know */
};

/* What a kind of file does. Each is called without a lock, but for size() and free(). close() and
 * free() may be NULL; those from write() on are NULL for a file that cannot be written.
 *
 * The size() of a file in .meta or .as may let go of the tree's lock while it works. */
struct tmt_file_ops {
	uint64_t (*size)(struct tmt_tree *tree, struct tmt_node *node);
	int (*open)(struct tmt_handle *handle, int flags, bool is_new, struct tmt_error *err);
	int (*read)(struct tmt_handle *handle, size_t len, uint64_t offset, struct tmt_reading *out,
		    struct tmt_error *err);
	void (*close)(struct tmt_handle *handle);
	void (*free)(struct tmt_node *node);
	int (*write)(struct tmt_handle *handle, struct tmt_span bytes, uint64_t offset,
		     struct tmt_error *err);
	int (*resize)(struct tmt_handle *handle, uint64_t size, struct tmt_error *err);
	int (*allocate)(struct tmt_handle *handle, int mode, uint64_t offset, uint64_t len,
			struct tmt_error *err);
	int (*commit)(struct tmt_handle *handle, enum tmt_occasion occasion, struct tmt_error *err);
	/* If this handle has changed the file, goes back to what was last committed. */
	void (*discard)(struct tmt_handle *handle);
};

struct tmt_node {
	struct tmt_link link; /* in the tree's table, by parent and name */
	struct tmt_tree *tree;
	struct tmt_mirror *mirror;	  /* if it stands for something in a directory source */
	struct tmt_node *previous, *next; /* among all nodes */
	struct tmt_node *parent;	  /* NULL for the root, and once it is removed */
	char *name;
	/* The text that the name stands for in the container, where escaping has changed it. It
	 * lies in the name's allocation. */
	struct tmt_span unescaped;
	uint64_t cookie; /* its place in the parent's listing; 0 if it is not listed */
	uint64_t inode;
	uint64_t references;
	enum tmt_area area;

	struct tmt_identity identity;
	struct timespec atime, mtime, ctime;

	struct tmt_record record;
	struct tmt_staged *staged; /* see plan.h */
	uint32_t version;	   /* rises with each new record */
	atomic_uint small_reads;

	/* See npy.h. A twin holds a reference to the node that it shows, and not the reverse. */
	struct tmt_node *shown, *file_twin, *directory_twin;

	const struct tmt_file_ops *file; /* NULL for a directory */
	union {
		struct {
			struct tmt_buffer listing; /* tmt_listed, by cookie */
			uint64_t last_cookie;
			size_t child_count, directory_count;
			char separator; /* what follows its component in the names below it */
		};
		struct {
			struct tmt_content *content;
			unsigned content_users;
			bool is_typed; /* by the user, if only as bytes */
			atomic_bool is_verified, was_changed;
			/* Its draft is a save to .as/npy, which alone may commit it. */
			atomic_bool is_being_saved;
		};
		struct tmt_attribute_edit *attribute_edit;
		const struct tmt_report *report;
		struct tmt_model_view *model;
		struct tmt_npy_file *npy;
	};
};

struct tmt_listed {
	uint64_t cookie;
	struct tmt_node *node; /* NULL where one was removed */
};

enum { TMT_RECENT_CONTENTS = 8 };

struct tmt_tree {
	struct tmt_container *container;
	struct tmt_editor editor; /* its store is NULL if the tree is read-only */
	struct tmt_node *root, *attributes_directory, *views_directory;
	tmt_tree_observer *observer;
	void *observer_context;
	atomic_uint open_writers, losses;
	const char *mountpoint;	       /* may be NULL */
	struct timespec initial_mtime; /* of every node that the container gave */
	/* Held while a report or a view is made without the tree's lock, and taken before it. */
	pthread_mutex_t generating;

	pthread_mutex_t lock; /* for the rest */
	struct tmt_table names;
	struct tmt_node *nodes;
	struct tmt_handle *handles;

	struct tmt_span attributes;	   /* the container's */
	struct tmt_buffer attribute_bytes; /* hold them once they have been edited */
	struct tmt_attribute_index attribute_index;
	uint64_t generation;   /* rises with each change */
	struct timespec mtime; /* of the latest one */
	size_t tensor_count, directory_count;
	struct {
		bool is_known;
		uint64_t generation;
		mode_t value;
	} model_mode; /* see access.h */
	struct tmt_staged *staged;
	struct tmt_report_cache *report_cache;
	/* Compressed files that were closed lately keep their decoders, and so their cached blocks.
	 */
	struct tmt_node *recent[TMT_RECENT_CONTENTS];
	size_t next_recent;
};

struct tmt_handle {
	struct tmt_tree *tree;
	struct tmt_node *node;
	struct tmt_handle *previous, *next;
	bool is_writable;
	atomic_bool is_mapped;
	atomic_uint reads_running;
	struct tmt_writer writer;
	struct tmt_content *content; /* of a tensor's file */
	struct tmt_buffer snapshot;  /* of a generated one */
	struct tmt_stream *stream;   /* of a view, or a file that is mirrored */
	struct tmt_handle *inner;    /* of another file, which this one stands for */
	bool is_inner;		     /* then it is its outer one's, and not among the tree's */
	bool has_edit; /* whether it counts among the writers of an attribute or a view */
};

/* -EROFS, and what to do about it. Needs no lock. */
int tmt_tree_check_writable(const struct tmt_tree *tree, struct tmt_error *err);

/* Starts a new generation. */
void tmt_tree_note_change(struct tmt_tree *tree);

/* Takes `generating` while the tree's lock is held, by letting go of that for a moment. */
void tmt_tree_lock_generating(struct tmt_tree *tree);

/* A node that is in no directory, with one reference. NULL without memory. */
struct tmt_node *tmt_node_new(struct tmt_tree *tree, enum tmt_area area,
			      const struct tmt_file_ops *file);

/* Frees the node when nothing refers to it any more. Being in a directory counts as one. */
void tmt_node_unref(struct tmt_tree *tree, struct tmt_node *node, uint64_t references);

/* Frees every node. */
void tmt_node_free_all(struct tmt_tree *tree);

void tmt_record_free(struct tmt_record *record);

/* A name as a node holds it. */
struct tmt_node_name {
	char *name;
	struct tmt_span unescaped;
};

/* `unescaped` may be absent. The result's name is NULL without memory. */
struct tmt_node_name tmt_node_name_new(struct tmt_span name, struct tmt_span unescaped);

/* Gives a node that is in no directory this name, and returns its old one for the caller to free.
 */
struct tmt_node_name tmt_node_rename(struct tmt_node *node, struct tmt_node_name name);

struct tmt_node *tmt_node_child(const struct tmt_tree *tree, const struct tmt_node *directory,
				struct tmt_span name);

/* A place at the end of a directory's listing, or 0 without memory. It may tidy the listing, which
 * drops the places of removed nodes. */
uint64_t tmt_node_new_cookie(struct tmt_node *directory);

/* Puts a named node in a directory: at a new place, at one that was just vacated, or with 0
 * unlisted. Neither of these changes its references. */
void tmt_node_attach(struct tmt_tree *tree, struct tmt_node *directory, struct tmt_node *node,
		     uint64_t cookie);
void tmt_node_detach(struct tmt_tree *tree, struct tmt_node *node);

/* Makes a listed node in a directory, which holds its one reference. NULL without memory. */
struct tmt_node *tmt_node_add(struct tmt_tree *tree, struct tmt_node *directory,
			      const struct tmt_file_ops *file, struct tmt_span name,
			      struct tmt_span unescaped);

/* Makes a directory in the root that can be entered, but is not listed. NULL without memory. */
struct tmt_node *tmt_node_add_unlisted(struct tmt_tree *tree, const char *name);

/* Detaches a node, and drops its directory's reference. */
void tmt_node_remove(struct tmt_tree *tree, struct tmt_node *node);

/* The first listed child whose cookie is above `cookie`, or NULL. */
struct tmt_node *tmt_node_child_after(const struct tmt_node *directory, uint64_t cookie);

#define TMT_FOR_CHILDREN(child, directory)                                                         \
	for (struct tmt_node * (child) = tmt_node_child_after((directory), 0); (child);            \
	     (child) = tmt_node_child_after((directory), (child)->cookie))

bool tmt_node_is_attached(const struct tmt_tree *tree, const struct tmt_node *node);
size_t tmt_node_depth(const struct tmt_node *node);

/* What the node's name stands for in the container. */
struct tmt_span tmt_node_component(const struct tmt_node *node);

/* Adds the node's path in the tree, without a leading slash. */
void tmt_node_add_path(struct tmt_buffer *out, const struct tmt_node *node);

/* Adds the name in the container for `component` in `directory`. */
void tmt_node_add_key(struct tmt_buffer *out, const struct tmt_tree *tree,
		      const struct tmt_node *directory, struct tmt_span component);

/* Sets its ctime to now, and with `content_too` its mtime. */
void tmt_node_touch(struct tmt_node *node, bool content_too);

/* For a node that has come to another path. All nodes start with the same mtime, so the one that
 * was there may have had this size and time. Returns whether the mtime had to change. */
bool tmt_node_touch_moved(struct tmt_node *node);

/* Takes no reference, but the caller needs one, since it calls size(). */
void tmt_node_describe(struct tmt_tree *tree, struct tmt_node *node, struct tmt_entry *out);

/* Opens a file, without the lock. */
int tmt_handle_open(struct tmt_tree *tree, struct tmt_node *node, int flags, bool is_new,
		    struct tmt_handle **out, struct tmt_error *err);

/* Frees a handle without committing anything, and without the lock. */
void tmt_handle_free(struct tmt_handle *handle);

/* The rest are called without the lock too. */

/* Gives a handle its `inner`, which is freed with it. */
int tmt_handle_open_inner(struct tmt_handle *handle, struct tmt_node *node, int flags,
			  struct tmt_error *err);

/* The read() of a file whose handles have a `stream`. */
int tmt_handle_read_stream(struct tmt_handle *handle, size_t len, uint64_t offset,
			   struct tmt_reading *out, struct tmt_error *err);

/* Removes a directory that is a tensor, with its parts, in one commit. */
int tmt_tree_remove_with_parts(struct tmt_tree *tree, struct tmt_place place,
			       struct tmt_error *err);

/* These pass a change on to the observer. */
void tmt_tree_tell_of_name(const struct tmt_tree *tree, struct tmt_place place);
void tmt_tree_tell_of_content(const struct tmt_tree *tree, const struct tmt_node *node);
void tmt_tree_tell_of_status(const struct tmt_tree *tree, const struct tmt_node *node);
