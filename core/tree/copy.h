/* copy_file_range(2) within a tree. */
#pragma once

#include "tree/tree.h"

struct tmt_copy {
	struct tmt_handle *from, *to;
	uint64_t from_offset, to_offset, len;
};

/* If the copy replaces all of one tensor's file by all of another, makes them share the stored
 * bytes, and sets `*copied`. That counts as a write through `to`, and is committed as one. For any
 * other copy it returns -EOPNOTSUPP, and the caller has to read and write the bytes. */
int tmt_tree_copy(struct tmt_copy copy, uint64_t *copied, struct tmt_error *err);

/* Gives a reference to the file's committed tensor, whose bytes will not grow in place any more:
 * two tensors may have the same range, but not ranges that overlap. -EOPNOTSUPP while it has
 * changes that are not committed. */
int tmt_tree_share(struct tmt_node *node, const struct tmt_tensor **out, struct tmt_error *err);
