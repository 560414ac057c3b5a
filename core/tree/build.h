/* Making the tree of a container. */
#pragma once

#include "tree/node.h"

/* A tree with only a root, of this kind. Release it with tmt_tree_free(), even after a failure. */
int tmt_build_empty(struct tmt_container *container, const struct tmt_node_kind *root,
		    struct tmt_tree **out, struct tmt_error *err);

/* The tree of a container that holds one model: its tensors, .meta and .as. */
int tmt_build_model(struct tmt_container *container, struct tmt_tree **out, struct tmt_error *err);
