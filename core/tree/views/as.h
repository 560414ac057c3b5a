/* The .as directory, and its files that show the whole model in another format. To add such a view,
 * give it a row in as.c. */
#pragma once

#include "tree/node.h"

/* Needs the tree lock. False without memory. */
bool tmt_as_build(struct tmt_tree *tree);
