/* The .meta directory, and its reports: files whose text is made when they are opened. */
#pragma once

#include "tree/node.h"

/* Needs the tree lock. False without memory. */
bool tmt_meta_build(struct tmt_tree *tree);
