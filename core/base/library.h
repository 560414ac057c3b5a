/* Libraries that few runs need are loaded on first use, so that the others start faster. */
#pragma once

#include "base/error.h"

/* Sets `*slot` to a function of `library`, unless it is set already. Thread-safe. -ENOTSUP if the
 * library or the function is missing. */
int tmt_library_load(const char *library, const char *name, void **slot, struct tmt_error *err);
