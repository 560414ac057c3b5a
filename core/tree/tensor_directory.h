/* The directories that hold tensors, and what making, linking, removing and renaming their entries
 * does to the model. */
#pragma once

#include "tree/node.h"

extern const struct tmt_node_kind tmt_tensor_directory_kind;

/* Removes a directory that is a tensor, with its parts, in one commit. Called without a lock. */
int tmt_tensor_directory_remove_whole(struct tmt_place place, struct tmt_error *err);
