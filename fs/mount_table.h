/* Finding one of our mounts in the kernel's table. */
#pragma once

#include "base/error.h"

#include <limits.h>

struct mount {
	char path[PATH_MAX];
	char source[PATH_MAX];
	bool is_writable;
};

/* Finds what is on top at a path, which may be a dead mount. -EINVAL unless that is a tensormount.
 */
int mount_table_find(const char *given, struct mount *mount, struct tmt_error *err);
