/* The modes of files that show other files. They follow from what is shown, so that no view gives a
 * user what a mode hides. */
#pragma once

#include "tree/node.h"

/* Brings the tree's `model_mode` up to date: the rights of those who may read every tensor. The
 * first needs the edit lock, and the second takes it if it has to. */
void tmt_access_update_locked(struct tmt_tree *tree);
void tmt_access_update(struct tmt_tree *tree);

/* The mode of one file that shows a directory of parts. Needs either lock. */
mode_t tmt_access_mode_of_parts(const struct tmt_node *directory);
