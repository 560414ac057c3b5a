/* Files that people take for tensor files. */
#pragma once

#include "base/span.h"

/* Says what a file that starts with `head`, and is of no format that we read, really is. */
const char *tmt_impostor_describe(struct tmt_span head);
