/* Private reflinks: files without a name that share the blocks of one tensor with its container.
 * The kernel passes only whole files through, so these stand for tensors. Each has a page cache of
 * its own, and is kept for a while in case the tensor is opened again. */
#pragma once

#include "stream/stream.h"

struct reflinks;

/* For files on the filesystem of the local file or directory `path`. NULL if reflinks cannot be
 * made there. Call it before the daemon is confined. */
struct reflinks *reflinks_new(const char *path);

/* The rest take NULL too. */
void reflinks_free(struct reflinks *reflinks);
TMT_DEFINE_CLEANUP(reflinks_free, struct reflinks)

/* The descriptor of the directory in which they are made, or -1. */
int reflinks_directory(const struct reflinks *reflinks);

/* A new read-only descriptor of a reflink of the range. Negative if there can be none, as when the
 * range is not whole blocks, or its source has changed. Thread-safe. */
int reflinks_open(struct reflinks *reflinks, struct tmt_source_range range);
