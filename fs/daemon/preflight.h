/* Checks whether a mount can work, and explains what to do if it cannot. */
#pragma once

#include "base/error.h"

/* Checks the mount point and /dev/fuse. `*resolved` is the mount point's real path, to be freed. */
int preflight_check(const char *given, bool is_for_others, char **resolved, struct tmt_error *err);

/* Advice for the user when the kernel or fusermount3 has refused to mount. */
const char *preflight_advice(void);
