/* What a GGUF file can express but ggml, the library under llama.cpp, cannot open. We write such a
 * file only from a GGUF file that had the same fault. */
#pragma once

#include "model/model.h"

/* Records in each tensor of a GGUF file that has just been read which limits it or the file's
 * metadata breaks. */
void tmt_gguf_record_faults(struct tmt_model *model);

/* Whether the source had arrays of arrays. If not, such values are written as JSON. */
bool tmt_gguf_may_nest_arrays(const struct tmt_model *model);

/* -ENOTSUP, with the cause, if the model breaks a limit that its source did not. */
int tmt_gguf_check_limits(const struct tmt_model *model, struct tmt_error *err);
