/* Why a mount cannot work, and what to do about it. */
#pragma once

#include "base/error.h"

/* What can be told before mounting. `*resolved` is the mount point's real path, to be freed. */
int preflight_check(const char *given, bool is_for_others, char **resolved, struct tmt_error *err);

/* The likeliest cure once the kernel or fusermount3 has refused. */
const char *preflight_advice(void);
