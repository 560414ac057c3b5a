/* Files and directories whose wanted dtype, shape or layout does not fit their bytes. The model
 * keeps such a type in the attributes of model/wanted.h; a record has it in fields of its own. */
#pragma once

#include "tree/tensor_node.h"

/* Whether the record has a type that is not in effect. A directory that has only been given
 * attributes has none. */
static inline bool tmt_mismatch_is_pending(const struct tmt_record *record)
{
	return record->mismatch && (record->wanted->layout.bytes || record->wanted->has_shape);
}

/* Moves what a new file node's attributes say was wanted into its record and its directory's. */
int tmt_mismatch_load(struct tmt_node *node, struct tmt_error *err);

/* The reverse: sets `stored` in a file's record. `name` is the file's in its directory. */
int tmt_mismatch_store(struct tmt_record *record, const struct tmt_record *directory,
		       struct tmt_span name, struct tmt_error *err);

/* Under the edit lock: adds a line for each node whose type or attributes are not in effect. */
void tmt_mismatch_add_lines(struct tmt_buffer *out, const struct tmt_tree *tree);
