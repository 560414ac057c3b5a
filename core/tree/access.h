/* The owners and modes of files that show other files. They follow from what is shown, so that no
 * view reveals what a mode hides. All of this needs the tree's lock. */
#pragma once

#include "tree/node.h"

/* The owner and mode that a node of any kind shows. */
struct tmt_identity tmt_access_identity(struct tmt_tree *tree, const struct tmt_node *node);

/* The permission bits of those classes of user who may read every tensor. */
mode_t tmt_access_model_mode(struct tmt_tree *tree);

/* Call it after a mode or an owner has changed. */
void tmt_access_forget(struct tmt_tree *tree);
