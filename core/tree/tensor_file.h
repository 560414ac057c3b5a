/* The files that hold a tensor, or a part of one. */
#pragma once

#include "tree/node.h"

extern const struct tmt_file_ops tmt_tensor_file_ops;

/* These are called without the tree's lock. */

/* A node's content, kept alive and locked until the end of the enclosing block. */
struct tmt_held_file {
	struct tmt_tree *tree;
	struct tmt_node *node;
	struct tmt_content *content; /* NULL if the node is no tensor's file */
};

void tmt_tensor_file_let_go(struct tmt_held_file *held);
#define TMT_HELD_FILE(name) TMT_CLEANUP(tmt_tensor_file_let_go) struct tmt_held_file name = { 0 }

/* Does nothing for a node of another kind. */
int tmt_tensor_file_hold(struct tmt_tree *tree, struct tmt_node *node, struct tmt_held_file *held,
			 struct tmt_error *err);

/* Commits the held file's pending changes, as tmt_content_commit(). Those of a save to .as/npy
 * stay pending. */
int tmt_tensor_file_commit(const struct tmt_held_file *held, bool final, struct tmt_error *err);

/* The same, and in that one commit makes it a dense tensor of this type. */
int tmt_tensor_file_commit_as(const struct tmt_held_file *held, const struct tmt_type_spec *type,
			      struct tmt_error *err);
