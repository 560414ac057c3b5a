/* Files and directories whose wanted dtype, shape or layout does not fit their bytes: loading,
 * storing and reporting them. Records never hold the attributes of edit/wanted.h that stand for
 * this in the container. All of this needs the tree's lock. */
#pragma once

#include "tree/node.h"

/* Whether the record has a description that is not in effect. A directory that has only been given
 * attributes has none. */
static inline bool tmt_mismatch_is_pending(const struct tmt_record *record)
{
	return record->mismatch && (record->wanted->layout.bytes || record->wanted->has_shape);
}

/* Moves what a newly placed file's attributes say was wanted into its record and its directory's.
 */
int tmt_mismatch_load(struct tmt_tree *tree, struct tmt_node *node, struct tmt_error *err);

/* Replaces `*tensor`, the one in a file's `record`, by a copy in `arena` if it has to store what is
 * wanted for the file or for its directory. `name` is the file's in that directory. */
int tmt_mismatch_store(const struct tmt_tensor **tensor, const struct tmt_record *record,
		       const struct tmt_record *directory, struct tmt_span name,
		       struct tmt_arena *arena, struct tmt_error *err);

/* Adds a line for each node whose dtype, shape, layout or attributes are not in effect. */
void tmt_mismatch_add_lines(struct tmt_buffer *out, const struct tmt_tree *tree);

/* -EDOM, naming one, if any description is pending. */
int tmt_mismatch_check(const struct tmt_tree *tree, struct tmt_error *err);
