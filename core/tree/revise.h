/* Changes to the nodes' records, which reach the container together or not at all.
 *
 * A change stages new records, and tmt_plan_finish() turns the differences into one commit. The
 * tree's lock is held from the first step to the last, so there is only ever one plan. */
#pragma once

#include "tree/node.h"

/* Commits the plan if `rc` is 0, and otherwise or on failure drops it. Returns the outcome. */
int tmt_plan_finish(struct tmt_tree *tree, int rc, struct tmt_error *err);

/* The type that a node should have: the wanted one, or else its record's. */
void tmt_plan_typing(const struct tmt_node *node, struct tmt_type_spec *out);

/* What to change in a node. What is NULL stays as it is. */
struct tmt_revision {
	const struct tmt_part *bytes; /* newly sealed ones, which make a file saved */
	const struct tmt_type_spec *type;
	const struct tmt_span *attributes;
	/* For a file whose new bytes are still to come: the type is only remembered. */
	bool type_waits;
	/* If set, the type and attributes are this tensor's, which the file is taking the place
	 * of. */
	const struct tmt_tensor *replaces;
	bool only_if_it_fits; /* and otherwise the revision is dropped */
};

/* Stages the revision of a file or directory, and what follows for a tensor that it is part of. */
int tmt_plan_revise(struct tmt_tree *tree, struct tmt_node *node,
		    const struct tmt_revision *revision, struct tmt_error *err);

/* Stages a node, which has been attached elsewhere, and all below it under their new names. */
int tmt_plan_move(struct tmt_tree *tree, struct tmt_node *node, struct tmt_error *err);

/* Stages a new file as a second tensor with all that `original` has. */
int tmt_plan_copy(struct tmt_tree *tree, struct tmt_node *node, const struct tmt_node *original,
		  struct tmt_error *err);

/* Stages that a node, which has been detached, leaves the container. */
int tmt_plan_drop(struct tmt_tree *tree, struct tmt_node *node, struct tmt_error *err);

/* Stages a directory as one tensor if its files make one, and else its files as tensors. Call it
 * after a node has entered or left the directory. */
int tmt_plan_regroup(struct tmt_tree *tree, struct tmt_node *directory, struct tmt_error *err);
