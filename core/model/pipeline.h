/* A pipeline is a model whose components lie in folders of their own, which a side file lists:
 * model_index.json for diffusers, and modules.json for sentence-transformers. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"

/* The names of those side files, and a NULL. */
extern const char *const tmt_pipeline_lists[];

/* Adds a tmt_span for each folder that such a file's text lists, with a slash at its end; for the
 * top folder it is empty. They lie in `arena`. -EBADMSG if the text is not JSON. */
int tmt_pipeline_add_components(struct tmt_buffer *out, struct tmt_span text,
				struct tmt_arena *arena, struct tmt_error *err);
