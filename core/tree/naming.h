/* File names for the arbitrary names that containers hold. tensormount(5) gives the rules. */
#pragma once

#include "tree/node.h"

/* Whether the name is ours in that directory, though nothing may have it yet. */
bool tmt_naming_is_reserved(const struct tmt_tree *tree, const struct tmt_node *directory,
			    struct tmt_span name);

/* Whether `component` can be a file name as it is. */
bool tmt_naming_is_clean(struct tmt_span component);

/* Adds a file or directory for `component`, under a name that is free. Where the escaped
 * component will not do, it is marked with a hash of `full_name`. NULL without memory. */
struct tmt_node *tmt_naming_add(struct tmt_tree *tree, struct tmt_node *directory,
				const struct tmt_file_ops *file, struct tmt_span component,
				struct tmt_span full_name);

/* The same for a directory that several names share, which may be there already. */
struct tmt_node *tmt_naming_enter(struct tmt_tree *tree, struct tmt_node *directory,
				  struct tmt_span component, struct tmt_span full_name);
