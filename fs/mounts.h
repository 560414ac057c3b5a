/* Finding one of our mounts in the kernel's table, and unmounting it. */
#pragma once

#include "base/error.h"

#include <limits.h>

struct mount {
	char path[PATH_MAX];
	char source[PATH_MAX];
	bool is_writable;
};

/* Finds the topmost mount at a path, even a dead one. -EINVAL unless it is a tensormount. */
int mount_find(const char *given, struct mount *mount, struct tmt_error *err);

/* Unmounts, as root or through fusermount3. Unless `lazily`, a mount that is in use stays. */
int mount_detach(const char *path, bool lazily, struct tmt_error *err);
