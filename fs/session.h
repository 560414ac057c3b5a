#pragma once

#include "tree/tree.h"

/* Mounts the tree, serves it until it is unmounted or a signal comes, and unmounts it. Sets
 * `*interrupted` unless it was the kernel that ended the session. */
int session_run(struct tmt_tree *tree, enum tmt_io_mode io, const char *mountpoint,
		const char *fuse_options, bool *interrupted, struct tmt_error *err);
