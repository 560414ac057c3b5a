/* Reclaims the bytes of a zTensor file that neither its current state nor a named one uses. */
#pragma once

#include "format/zt/history.h"

/* Rewrites a locked, writable container without its automatic states and dead bytes, with equal
 * blobs once, and renames the result over it. Stored bytes, digests and unknown keys stay as they
 * are. The model's offsets are those of the new file afterwards, so it is of no further use. */
int tmt_compact(struct tmt_runtime *runtime, struct tmt_source *source, struct tmt_model *model,
		uint64_t *new_size, struct tmt_error *err);

/* By how many bytes that would shorten the file of a model as it is stored, going by the manifests
 * alone. States that cannot be read are left out. */
int tmt_compact_estimate(const struct tmt_model *model, const struct tmt_history *history,
			 uint64_t *out, struct tmt_error *err);
