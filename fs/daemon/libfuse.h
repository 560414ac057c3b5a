/* Setting libfuse up the same way in the process that mounts and in the one that serves. */
#pragma once

#include "base/util.h"

#include <fuse_lowlevel.h>

/* libfuse splices a reply only if it fits a pipe, and those hold 1 MiB. */
#define MAX_READ (512 * TMT_KIB)
/* libfuse 3.14 breaks on more. */
#define MAX_WRITE TMT_MIB

/* A session with `options`, which may be NULL, and those that every mount has. Its messages go to
 * our log. NULL after a failure, which is logged. */
struct fuse_session *libfuse_new_session(const char *options,
					 const struct fuse_lowlevel_ops *handlers, void *user_data);
