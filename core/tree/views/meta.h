/* The .meta directory, and its files that are made up when they are opened. All of this needs
 * the tree's lock. */
#pragma once

#include "tree/node.h"

int tmt_meta_build(struct tmt_tree *tree, struct tmt_error *err);
void tmt_meta_free(struct tmt_tree *tree);

struct tmt_totals {
	uint64_t tensors;
	uint64_t size; /* decoded */
};

struct tmt_totals tmt_meta_totals(struct tmt_tree *tree);
