/* A part that is another one with patches applied; see stream/layout/patch.h. Its two inputs are
 * the part beneath, which may be patched itself, and the blob of the last patch. */
#pragma once

#include "model/tensor.h"

/* The most patches that one part may have. */
enum { TMT_MAX_PATCHES = 1024 };

/* Gives `beneath` one more patch, after which it has `size` bytes. The result has its name and
 * type, and borrows nothing from the two parts that it could outlive. */
int tmt_part_patch(struct tmt_arena *arena, const struct tmt_part *beneath,
		   const struct tmt_part *blob, uint64_t size, struct tmt_part *out,
		   struct tmt_error *err);

bool tmt_part_is_patched(const struct tmt_part *part);

/* For a patched part, its inputs. */
static inline const struct tmt_part *tmt_patched_beneath(const struct tmt_part *part)
{
	return part->expression->inputs[0];
}

static inline const struct tmt_part *tmt_patched_blob(const struct tmt_part *part)
{
	return part->expression->inputs[1];
}

/* The original: the part beneath all patches, which is `part` itself if it has none. Unless `blobs`
 * is NULL, adds to it a copy of each patch's part, the oldest first. */
const struct tmt_part *tmt_part_unpatch(const struct tmt_part *part, struct tmt_buffer *blobs);

/* Checks and opens the patches of `part`, and adds a tmt_patch for each, the oldest first. */
int tmt_part_open_patches(struct tmt_runtime *runtime, const struct tmt_part *part,
			  struct tmt_buffer *patches, struct tmt_error *err);

/* Whether the part has patches on an original that this mount wrote. */
bool tmt_part_patches_fresh_bytes(const struct tmt_part *part);

/* Whether reading all of the part's original may check it. */
bool tmt_original_is_checked(const struct tmt_runtime *runtime, const struct tmt_part *part);
