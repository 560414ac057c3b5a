/* The files under .as/npy. Each shows its target as that was when the node was made, until it is
 * written; it then passes the writes on to the target. */
#pragma once

#include "tree/tensor_node.h"

extern const struct tmt_node_kind tmt_npy_file_kind;

/* These need the tree lock. */

/* Call it once the node has its target. False without memory. */
bool tmt_npy_file_init(struct tmt_node *node);

/* Whether it has changes that are not committed. */
bool tmt_npy_file_is_dirty(const struct tmt_node *node);

/* Whether it still shows what its target is, so that a lookup may give it again. */
bool tmt_npy_file_is_current(const struct tmt_node *node);

/* Whether a save over this tensor node has written only its header. This one takes the lock. */
bool tmt_npy_save_is_unfinished(const struct tmt_node *target);
