/* The mtimes of a tree's nodes, which the container keeps.
 *
 * A file's node shows the time of its last write at once. A node's record has the time that is
 * stored, and an edit that gives the record another time gives it to the node too. */
#pragma once

#include "tree/tensor_node.h"

/* Without a lock: gives a tree that was just built, and all its nodes, the times that its container
 * records. */
void tmt_times_load(struct tmt_tree *tree);

/* Without the tree lock. Under the edit lock, they are those of the live model. */
struct tmt_model_times tmt_times_of_model(const struct tmt_tree *tree);

/* Under either lock: the time of what is committed, for a tensor node. */
struct timespec tmt_times_committed(const struct tmt_node *node);

/* Without a lock: sets a tensor node's mtime as utimes(2) does. It is stored at once, or with a
 * file's pending changes. */
int tmt_times_set(struct tmt_node *node, struct timespec mtime, struct tmt_error *err);
