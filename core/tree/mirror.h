/* A directory as the source. Its directories are read, and its tensor files opened as trees of
 * their own, when they are first entered. These are called without any lock. */
#pragma once

#include "tree/node.h"

/* Makes the root stand for the container's directory. */
int tmt_mirror_start(struct tmt_tree *tree, struct tmt_error *err);

/* Sets `*tree` to the node's own. If the node mirrors a directory, reads that; if a tensor file,
 * opens it and sets both to its tree and root. -EIO if that fails, which is logged, and is
 * tried again next time if its cause may pass; or -EINTR. */
int tmt_mirror_enter(struct tmt_tree **tree, struct tmt_node **node);

/* Gives a node that mirrors a local file the mode and owner that the file has now. */
void tmt_mirror_refresh(struct tmt_node *node);

void tmt_mirror_free(struct tmt_mirror *mirror); /* takes NULL too */
