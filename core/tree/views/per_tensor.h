/* The directories of a view that has a file for each tensor, such as .as/npy. They repeat the
 * tensors' own. Nodes are made on demand for their targets, and live only while something refers to
 * them. All calls need the tree lock. */
#pragma once

#include "tree/tensor_node.h"

struct tmt_per_tensor_view {
	struct tmt_node_kind directory_kind; /* first, so that a directory leads to its view */
	const struct tmt_node_kind *file_kind;
	const char *suffix; /* of the files; without its dot, the name in .as */
	unsigned number;    /* below 4, and its own: it keeps the inodes of the views apart */
	/* The offsets of the fields in a tmt_tensor_node that point to the view's nodes. A file's
	 * release() must clear the first. */
	size_t file_at, directory_at;
	/* Called for a new file once it has its target. False without memory. */
	bool (*init)(struct tmt_node *file);
	/* Whether a file still shows what its target is, so that a lookup may give it again. */
	bool (*is_current)(const struct tmt_node *file);
	/* Optional: whether a target that has yet to be committed has a file already. */
	bool (*is_being_created)(const struct tmt_node *target);
};

/* All of a `directory_kind` but its operations, which must have the two below. */
#define TMT_PER_TENSOR_DIRECTORY                                                                   \
	.size = sizeof(struct tmt_node), .has_volatile_names = true,                               \
	.describe = tmt_per_tensor_describe, .release = tmt_per_tensor_release

int tmt_per_tensor_look_up(struct tmt_node *directory, struct tmt_span name, struct tmt_node **out);
int tmt_per_tensor_next(struct tmt_node *directory, uint64_t *cookie,
			char name[static NAME_MAX + 1], struct tmt_node **out);
void tmt_per_tensor_describe(struct tmt_node *directory, struct tmt_entry *entry);
void tmt_per_tensor_release(struct tmt_node *directory);

/* For the describe() of a file: gives it the owner and the mode of its target. */
void tmt_per_tensor_describe_file(const struct tmt_node *file, struct tmt_entry *entry);

/* The tensor node that `name` shows, or NULL. */
struct tmt_node *tmt_per_tensor_target(const struct tmt_node *directory, struct tmt_span name,
				       bool *is_file);

/* The file or the directory that shows a tensor node. It may have no reference yet. */
int tmt_per_tensor_node(const struct tmt_per_tensor_view *view, struct tmt_node *target,
			bool is_file, struct tmt_node **out);

/* Adds the view of the directory `of` to its .as, which is `parent`. False without memory. */
bool tmt_per_tensor_build(const struct tmt_per_tensor_view *view, struct tmt_node *parent,
			  struct tmt_node *of);
