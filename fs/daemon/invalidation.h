/* Tells the kernel what has changed behind its back: a tensor that was edited through .as/npy. */
#pragma once

#include "daemon/filesystem.h"

/* The tree's observer, with the filesystem as its context. With a NULL name it makes the kernel
 * forget a file's cached pages. The node is not used, and may be gone. */
void invalidation_notify(void *context, const struct tmt_node *node, const char *name);

/* Makes it forget a node's size, mode and times. This takes no lock, so any thread may call it. */
void invalidation_drop_status(const struct filesystem *filesystem, fuse_ino_t ino);
