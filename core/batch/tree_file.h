/* Reading a file of the tree from its first byte to its last. */
#pragma once

#include "tree/tree.h"

typedef int tmt_tree_file_visitor(void *context, struct tmt_span bytes, struct tmt_error *err);

/* Stops at the first failure, and always fills `err` for it. */
int tmt_tree_file_scan(struct tmt_node *node, tmt_tree_file_visitor *visit, void *context,
		       struct tmt_error *err);
