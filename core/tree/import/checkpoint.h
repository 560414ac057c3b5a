/* Reads a checkpoint that was written to .import, and stores its tensors in the tree. */
#pragma once

#include "tree/node.h"

/* Makes the model in the first `size` bytes of `fd` the whole content of the root's `directory`, in
 * one commit; after a failure nothing has changed. `name` is the file's. -EINVAL if it cannot be
 * read in full. Called without the edit lock. */
int tmt_import_checkpoint(struct tmt_tree *tree, int fd, uint64_t size, const char *name,
			  struct tmt_span directory, struct tmt_permissions owner,
			  struct tmt_error *err);
