/* The .as directory, and its files that show the whole model. All of this needs the tree's lock. */
#pragma once

#include "tree/node.h"

int tmt_views_build(struct tmt_tree *tree, struct tmt_error *err);

/* Gives each file whose model has changed a new node. Call it before looking into the directory. */
int tmt_views_refresh(struct tmt_tree *tree);
