/* An edit: the one way in which a tree changes its model.
 *
 * It holds the edit lock, and stages new names and records for nodes without touching them. Its
 * commit turns those into one transaction, has the container store that, and only then updates the
 * live model and the nodes. An edit that ends without a successful commit has changed nothing. */
#pragma once

#include "tree/tensor_node.h"

struct tmt_edit {
	struct tmt_tree *tree;
	struct tmt_staged *staged;
	struct tmt_transaction transaction;
};

void tmt_edit_free(struct tmt_edit *edit);

/* Starts an edit that lasts until the end of the enclosing block. */
#define TMT_EDIT(name, of)                                                                         \
	TMT_EDIT_LOCKED(of);                                                                       \
	TMT_CLEANUP(tmt_edit_free) struct tmt_edit name = { .tree = (of) }

/* Stages a new node, which the edit frees unless it is committed. Give it a place next. */
int tmt_edit_add(struct tmt_edit *edit, const struct tmt_node_kind *kind, struct tmt_node **out,
		 struct tmt_error *err);

/* Stages that a node goes to `directory`, under a cookie there or with 0 a new one. */
int tmt_edit_move(struct tmt_edit *edit, struct tmt_node *node, struct tmt_node *directory,
		  struct tmt_span name, struct tmt_span unescaped, uint64_t cookie,
		  struct tmt_error *err);

/* Stages that a node leaves its directory, and its tensor the model. */
int tmt_edit_remove(struct tmt_edit *edit, struct tmt_node *node, struct tmt_error *err);

/* Stages a copy of `record` for a tensor node. A tensor without a key gets the one of its path. */
int tmt_edit_set_record(struct tmt_edit *edit, struct tmt_node *node, struct tmt_record record,
			struct tmt_error *err);

/* The one node that has been staged, or NULL if there are none or several. */
struct tmt_node *tmt_edit_only_node(const struct tmt_edit *edit);

/* Stages a tensor for a directory that differs from its present one only in the part at `index`,
 * and in its time. Takes over the reference, even if it fails. */
int tmt_edit_set_one_part(struct tmt_edit *edit, struct tmt_node *directory,
			  const struct tmt_tensor *tensor, size_t index, struct tmt_error *err);

int tmt_edit_commit(struct tmt_edit *edit, struct tmt_error *err);

/* A node as it will be after the edit. These need the edit lock, but no edit. */
const struct tmt_record *tmt_staged_record(const struct tmt_node *node);
const struct tmt_dirent *tmt_staged_entry(const struct tmt_node *node);

/* Adds the name in the container of what is called `component` in `directory`. */
void tmt_staged_add_key(struct tmt_buffer *out, const struct tmt_node *directory,
			struct tmt_span component);

/* Adds a pointer to each node that a directory will list, in order. */
void tmt_edit_list_children(const struct tmt_edit *edit, const struct tmt_node *directory,
			    struct tmt_buffer *out);
