/* Replaces one directory of a tree's root by the tensors of a model, in one edit. */
#pragma once

#include "tree/node.h"

/* The model's tensors lie in the tree's store. Their names, and the keys of its attributes, start
 * with `directory` and a slash; the tree's own attributes that start so are replaced. The new files
 * get `owner`. Called without the edit lock. */
int tmt_graft(struct tmt_tree *tree, struct tmt_model *model, struct tmt_span directory,
	      struct tmt_permissions owner, struct tmt_error *err);
