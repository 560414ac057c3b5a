/* Unmounting, as root or through fusermount3. */
#pragma once

#include "base/error.h"

/* Unless `lazily`, a mount that is in use stays. */
int detach(const char *path, bool lazily, struct tmt_error *err);
