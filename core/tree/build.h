#pragma once

#include "tree/node.h"

/* Gives a tree that has only its root a node for each tensor of the model. */
int tmt_build_tensors(struct tmt_tree *tree, struct tmt_error *err);
