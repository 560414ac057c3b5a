/* What a GGUF file can express but ggml, the library under llama.cpp, cannot open. We write such a
 * file only from a GGUF file that had the same fault. */
#pragma once

#include "catalog/catalog.h"

/* Records in each tensor of a GGUF file that has just been read which limits it or the file's
 * metadata breaks. */
void tmt_gguf_note_faults(struct tmt_catalog *catalog);

/* Whether the source had arrays of arrays. If not, such values are written as JSON. */
bool tmt_gguf_may_nest_arrays(const struct tmt_catalog *catalog);

/* -ENOTSUP, with the cause, if the catalog breaks a limit that its source did not. */
int tmt_gguf_check_limits(const struct tmt_catalog *catalog, struct tmt_error *err);
