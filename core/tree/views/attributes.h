/* The container's attributes, and the files under .meta/attrs that show them. The functions need
 * the tree's lock. A file's component is its attribute's key. */
#pragma once

#include "tree/node.h"

extern const struct tmt_file_ops tmt_attribute_file_ops;

int tmt_attribute_files_build(struct tmt_tree *tree, struct tmt_error *err);

/* Sets an attribute from a user's text, or with an absent one removes it; its file follows. */
int tmt_container_attribute_set(struct tmt_tree *tree, struct tmt_span key, struct tmt_span text,
				struct tmt_error *err);

/* Commits the removal of a file's attribute. The file itself is the caller's to remove. */
int tmt_attribute_file_drop(struct tmt_tree *tree, struct tmt_node *node, struct tmt_error *err);

/* Commits that the value of a file moves to another key. If that exists, it keeps its type. */
int tmt_attribute_file_move(struct tmt_tree *tree, struct tmt_node *node, struct tmt_span key,
			    struct tmt_error *err);
