/* The life of a FUSE connection. */
#pragma once

#include "daemon/mounter.h"
#include "tree/tree.h"

/* Has the tree mounted, serves until the mount goes or a signal comes, and has it unmounted. Sets
 * `*interrupted` unless it was the kernel that ended the session. */
int session_run(struct tmt_tree *tree, const struct tmt_runtime *runtime,
		const struct invocation *invocation, const struct mounter *mounter,
		bool *interrupted, struct tmt_error *err);
