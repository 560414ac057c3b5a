/* The tree of -o follow, which shows the latest state of a zTensor file that others write.
 *
 * Each state is an ordinary read-only tree, and is never changed. The nodes that a mount sees are
 * proxies, each bound to a node of a state. When a new state comes, a directory's proxy moves on to
 * it, and so does a tensor's if its bytes are the same or have grown. Any other proxy gives its
 * name to a new one and keeps its old state alive, so one inode never shows the bytes of two files.
 */
#pragma once

#include "tree/tree.h"

/* As tmt_tree_new(), for a container from tmt_followed_open(). Opens the first state. */
int tmt_follow_build(struct tmt_container *container, struct tmt_tree **out, struct tmt_error *err);

/* Start and stop the thread that looks for new states and calls the tree's observer. They do
 * nothing for another tree. Stop it before the observer goes, and before the tree is freed. */
int tmt_follow_start(struct tmt_tree *tree, struct tmt_error *err);
void tmt_follow_stop(struct tmt_tree *tree);
