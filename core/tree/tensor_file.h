/* The files that hold a tensor, or a part of one. All of this is called without a lock. */
#pragma once

#include "tree/handle.h"
#include "tree/tensor_node.h"

/* A node's content, kept alive and locked until the end of the enclosing block. */
struct tmt_held_file {
	struct tmt_node *node;
	struct tmt_content *content; /* NULL if the node is no tensor's file */
};

void tmt_tensor_file_release(struct tmt_held_file *held);
#define TMT_HELD_FILE(name) TMT_CLEANUP(tmt_tensor_file_release) struct tmt_held_file name = { 0 }

/* Does nothing for a node of another kind. */
int tmt_tensor_file_hold(struct tmt_node *node, struct tmt_held_file *held, struct tmt_error *err);

/* Commits the held file's pending changes, but not those of a save to .as/npy. `final` is as for
 * tmt_content_needs_commit(). After a failure the file is as it was last committed. */
int tmt_tensor_file_commit(const struct tmt_held_file *held, bool final, struct tmt_error *err);

/* The same for a save too. With `type`, that one commit makes it a dense tensor of that type. */
int tmt_tensor_file_commit_as(const struct tmt_held_file *held, const struct tmt_type_spec *type,
			      bool final, struct tmt_error *err);

/* The same for the whole rows that have been appended to a log, if there are any. */
int tmt_tensor_file_commit_rows(const struct tmt_held_file *held, struct tmt_error *err);

/* If the held file is being filled in place, gives its committed bytes their digest, after which
 * they never change. Pending changes stay pending, and a failure changes nothing. */
int tmt_tensor_file_end_fill(const struct tmt_held_file *held, struct tmt_error *err);

/* Its size with the pending changes. This one needs the tree lock. */
uint64_t tmt_tensor_file_size(const struct tmt_node *node);
