#pragma once

#include "detach.h"
#include "tree/tree.h"

/* Mounts the tree at the detacher's mount point, enters confinement, serves until the mount goes or
 * a signal comes, and unmounts. Sets `*interrupted` unless it was the kernel that ended the
 * session.
 */
int session_run(struct tmt_tree *tree, enum tmt_io_mode io, const struct detacher *detacher,
		const char *fuse_options, bool *interrupted, struct tmt_error *err);
