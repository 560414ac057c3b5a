/* Kernel passthrough: the kernel reads and maps an open file from a local one, its backing file,
 * and sends no request for that. It is used only in a mount whose files never change.
 *
 * Each call takes NULL for a mount without passthrough. All but the first two are thread-safe. */
#pragma once

#include "daemon/mounter.h"
#include "daemon/reflinks.h"

#include <fuse_lowlevel.h>

struct passthrough;

/* Borrows its arguments; `reflinks` may be NULL. NULL without memory. */
struct passthrough *passthrough_new(struct mounter *mounter, struct reflinks *reflinks);
void passthrough_free(struct passthrough *passthrough);

/* Call it for every open, after caching_choose(), whose choice it may overrule. Gives the id of the
 * backing file to reply with, 0 for none, or -ENOMEM. */
int passthrough_open(struct passthrough *passthrough, fuse_req_t req, fuse_ino_t ino,
		     struct fuse_file_info *info);

/* Call it once for each passthrough_open() that has succeeded, when the kernel is done with it. */
void passthrough_release(struct passthrough *passthrough, fuse_ino_t ino);
