/* Reclaims the bytes of a zTensor file that no tensor uses any more. */
#pragma once

#include "format/zt/zt.h"

/* Rewrites a locked, writable container without its dead bytes, and renames the result over it.
 * Stored bytes, digests, shared blobs and unknown keys stay as they are. The model's offsets are
 * those of the new file afterwards, so it is of no further use. */
int tmt_compact(struct tmt_runtime *runtime, struct tmt_source *source, struct tmt_model *model,
		uint64_t *new_size, struct tmt_error *err);
