/* Runs a FUSE session from mount to unmount. */
#pragma once

#include "daemon/mounter.h"
#include "tree/tree.h"

/* Mounts the tree, serves it until it is unmounted or a signal arrives, and unmounts it if needed.
 * Sets `*interrupted` unless it was the kernel that ended the session. */
int session_run(struct tmt_tree *tree, const struct tmt_runtime *runtime,
		const struct daemon_settings *settings, const struct mounter *mounter,
		bool *interrupted, struct tmt_error *err);
