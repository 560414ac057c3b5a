/* Open files, and what each kind of file does with them. */
#pragma once

#include "edit/content.h"
#include "tree/node.h"

/* Each is called without a lock. close() may be NULL. Those from write() on are NULL for a file
 * that cannot be written, and allocate() also for one that takes no fallocate(2). */
struct tmt_file_ops {
	int (*open)(struct tmt_handle *handle, int flags, bool is_new, struct tmt_error *err);
	/* NULL if the bytes are in the handle's `content`, `stream` or `snapshot`. */
	int (*read)(struct tmt_handle *handle, size_t len, uint64_t offset,
		    struct tmt_read_result *out, struct tmt_error *err);
	/* NULL if they follow from those fields too. */
	struct tmt_file_traits (*traits)(const struct tmt_handle *handle);
	void (*close)(struct tmt_handle *handle);
	int (*write)(struct tmt_handle *handle, struct tmt_span bytes, uint64_t offset,
		     struct tmt_error *err);
	int (*resize)(struct tmt_handle *handle, uint64_t size, struct tmt_error *err);
	int (*allocate)(struct tmt_handle *handle, int mode, uint64_t offset, uint64_t len,
			struct tmt_error *err);
	int (*commit)(struct tmt_handle *handle, enum tmt_commit_trigger trigger,
		      struct tmt_error *err);
	/* If this handle has changed the file, goes back to what was last committed. */
	void (*discard)(struct tmt_handle *handle);
};

struct tmt_handle {
	struct tmt_node *node;
	struct tmt_handle *previous, *next; /* among the tree's, unless it is an inner one */
	bool is_writable, is_inner;
	bool counts_as_writer; /* of a .npy file */
	bool counts_as_reader; /* of a followed tensor */
	atomic_bool is_mapped;
	atomic_uint reads_running;
	struct tmt_writer writer;
	struct tmt_content *content; /* of a tensor's file */
	struct tmt_buffer snapshot;  /* of a file whose text is made when it is opened */
	struct tmt_stream *stream;   /* of a view, or of a mirrored file */
	struct tmt_handle *inner;    /* an open of the node's target */
};

/* All of these are called without a lock. */

int tmt_handle_open(struct tmt_node *node, int flags, bool is_new, struct tmt_handle **out,
		    struct tmt_error *err);

/* Gives a handle its `inner`, which is freed with it. */
int tmt_handle_open_inner(struct tmt_handle *handle, int flags, struct tmt_error *err);

/* What a file without a read() of its own does. */
int tmt_handle_read_plain(struct tmt_handle *handle, size_t len, uint64_t offset,
			  struct tmt_read_result *out, struct tmt_error *err);

/* Frees a handle without committing anything. */
void tmt_handle_free(struct tmt_handle *handle);
