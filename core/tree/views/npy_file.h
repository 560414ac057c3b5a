/* The files under .as/npy. Each shows its tensor as it was when the node was made, until someone
 * opens that node for writing: from then on it shows what is being written. */
#pragma once

#include "tree/node.h"

extern const struct tmt_file_ops tmt_npy_file_ops;

/* These need the tree's lock. */

/* For a new node that has its `shown`. False without memory. */
bool tmt_npy_file_init(struct tmt_node *node);

/* Whether it has been given bytes that are not committed. */
bool tmt_npy_file_is_dirty(const struct tmt_node *node);

/* If not, its name should go to a new node. */
bool tmt_npy_file_is_current(const struct tmt_node *node);

/* Whether it was closed with only a header, and has not replaced its tensor. */
bool tmt_npy_file_is_unfinished(const struct tmt_node *node);
