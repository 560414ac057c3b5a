/* Presents a GGUF model as the Hugging Face model that llama.cpp's converter made it from: under
 * those names, with the rows of Q and K in their old order, and with each expert apart. */
#pragma once

#include "batch/diff/sides.h"

/* Whether exactly one side is a GGUF model, or a copy of one in another format. */
bool tmt_gguf_is_one_side(const struct tmt_sides *sides);

/* Adds the tmt_diff_entries of both sides, either of which may be the GGUF model. They may point
 * into the arena. Fails with -ENOTSUP for a family whose conversion we do not know. */
int tmt_gguf_entries_add(struct tmt_buffer entries[static TMT_SIDES], const struct tmt_sides *sides,
			 struct tmt_arena *arena, struct tmt_error *err);
