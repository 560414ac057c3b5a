/* Writes one tensor so that its bytes and its type take effect in one commit, or not at all.
 * Through a mount that takes a write, a close and several xattrs, each of which commits. The tree
 * must be writable, and nobody else may use it meanwhile. */
#pragma once

#include "model/type_spec.h"
#include "tree/tree.h"

struct tmt_whole_write {
	struct tmt_handle *handle; /* write the bytes to this, at TMT_APPEND */
	/* The tensor as it is, or NULL if it is new; and the type that it has, or should have. They
	 * are valid until the commit. */
	const struct tmt_tensor *before;
	struct tmt_type_spec type_before;
	struct tmt_type_spec *wanted_before; /* what `type_before` may borrow from */
};

/* Drops what has not been committed. After that, the tree can only be finished. */
void tmt_whole_write_end(struct tmt_whole_write *write);
#define TMT_WHOLE_WRITE(name) TMT_CLEANUP(tmt_whole_write_end) struct tmt_whole_write name = { 0 }

/* Opens the tensor that has this name, or else this path, or else a new one of this name. Its bytes
 * are kept if `appends`. Refuses a tensor of several parts, and any of its parts. */
int tmt_whole_write_begin(struct tmt_whole_write *write, struct tmt_tree *tree, const char *name,
			  bool appends, struct tmt_error *err);

/* Call it once, before the first write: the type decides where the bytes go, and whether they may
 * be compressed. */
int tmt_whole_write_set_type(struct tmt_whole_write *write, const struct tmt_type_spec *type,
			     struct tmt_error *err);

/* Commits the bytes with that type, which the caller has found to fit them. */
int tmt_whole_write_commit(struct tmt_whole_write *write, struct tmt_error *err);
