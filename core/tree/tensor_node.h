/* The nodes that stand for tensors: files, and directories, which may be tensors with parts. */
#pragma once

#include "model/type_spec.h"
#include "tree/node.h"

/* How the model holds a node. */
enum tmt_role {
	TMT_UNSAVED, /* not at all: a plain directory, or a file that has yet to be committed */
	TMT_TENSOR,
	TMT_PART, /* as a part of its directory's tensor */
};

/* What a node is. It holds a reference to each of its tensors. */
struct tmt_record {
	/* A file always has one, of a single part called "data", which describes its committed
	 * bytes. A directory has one if it is a tensor, or has been given a type or attributes. */
	const struct tmt_tensor *tensor;
	/* The model's version of it, with the attributes of model/wanted.h. Only for TMT_TENSOR. */
	const struct tmt_tensor *stored;
	struct tmt_type_spec *wanted; /* NULL unless it says more than the tensor does */
	char *mismatch;		      /* why `wanted` is not in effect, if the user should know */
	enum tmt_role role;
};

static inline void tmt_record_free(struct tmt_record *record)
{
	tmt_tensor_unref(record->tensor);
	tmt_tensor_unref(record->stored);
	free(record->wanted);
	free(record->mismatch);
	*record = (struct tmt_record){ 0 };
}

struct tmt_tensor_node {
	struct tmt_node node;
	struct tmt_record record;
	uint64_t position; /* of its tensor among the model's */
	uint32_t version;  /* rises with each new record */
	/* Its nodes under .as/npy and .as/png, while they exist. Guarded by the tree lock. */
	struct tmt_node *npy_file, *npy_directory, *png_file, *png_directory;

	bool is_side_file; /* or a directory of those, below .as/hf */

	/* The rest is a file's. */
	struct tmt_content *content; /* while it is in use; guarded by the tree lock */
	struct tmt_buffer gaps;	     /* kept for its content from one use to the next */
	unsigned content_users;
	bool is_typed; /* by the user, if only as bytes; guarded by the edit lock */
	/* Its mtime was set while it was being written, so a new type leaves that alone until it is
	 * closed: cp -a sets times before xattrs. */
	atomic_bool has_pinned_time;
	atomic_bool is_verified, was_changed;
	atomic_bool is_being_saved; /* through .as/npy, which alone may commit its changes */
};

extern const struct tmt_node_kind tmt_tensor_file_kind, tmt_tensor_directory_kind;

/* Those of tmt_tensor_directory_kind. They suit a directory of side files too. */
extern const struct tmt_directory_ops tmt_tensor_directory_ops;

/* NULL for a node of another kind. */
static inline struct tmt_tensor_node *tmt_as_tensor_node(const struct tmt_node *node)
{
	return node->kind->is_tensor_node ? (struct tmt_tensor_node *)node : NULL;
}

/* For a node that is known to be a tensor node. */
static inline struct tmt_record *tmt_record_of(const struct tmt_node *node)
{
	return &((struct tmt_tensor_node *)node)->record;
}
