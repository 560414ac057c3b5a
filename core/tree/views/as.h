/* The .as directory. It shows the whole model as one file in each format that has a writer. */
#pragma once

#include "tree/node.h"

/* Needs the tree lock. False without memory. */
bool tmt_as_build(struct tmt_tree *tree);
