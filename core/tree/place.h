/* The checks that creating, removing and renaming share. They need the tree's lock. */
#pragma once

#include "tree/node.h"

/* NULL if the name is free. */
struct tmt_node *tmt_place_find(const struct tmt_tree *tree, struct tmt_place place);

/* Whether names can be added to the directory and removed from it. */
int tmt_place_check_editable(const struct tmt_tree *tree, const struct tmt_node *directory,
			     struct tmt_error *err);

/* Whether the container can hold the name, with `free_too` as that of a new tensor. */
int tmt_place_check(const struct tmt_tree *tree, struct tmt_place place, bool free_too,
		    struct tmt_error *err);

/* Whether rmdir, or without `as_directory` unlink, may remove the node. */
int tmt_place_check_removable(const struct tmt_node *node, bool as_directory);
