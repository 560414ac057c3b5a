/* What the name of a file in .import says. */
#pragma once

#include "base/span.h"

/* Whether it is one that programs write under, before they rename the file. */
bool tmt_import_name_is_temporary(const char *name);

/* The name of its tensors' directory: all but its extension, as a part of `name`. */
struct tmt_span tmt_import_name_stem(const char *name);
