/* Files that people take for tensor files. */
#pragma once

#include "base/span.h"

/* Says what a file that starts with `head`, and is of no format that we read, really is. */
const char *tmt_impostor_describe(struct tmt_span head);

/* Says which format that we lack a file or directory belongs to, by its name; or NULL. */
const char *tmt_impostor_of_name(const char *path);
