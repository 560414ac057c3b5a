/* The steps of opening and checking a part. tensor.h declares the calls that do all of them. */
#pragma once

#include "model/tensor.h"
#include "stream/check.h"

/* All that the part's stored bytes decode to, which must be `size` bytes, unchecked. */
int tmt_part_open_decoded(struct tmt_runtime *runtime, const struct tmt_part *part, uint64_t size,
			  struct tmt_stream **out, struct tmt_error *err);

/* Stacks the check of the part's digest or CRC, if it has one, on `elements`. Those are the range
 * of `decoded` from `start` on, or with TMT_NOT_A_RANGE are made from it in some other way. */
#define TMT_NOT_A_RANGE UINT64_MAX
int tmt_part_add_check(const struct tmt_part *part, struct tmt_stream *decoded,
		       struct tmt_stream *elements, uint64_t start, struct tmt_stream **out,
		       struct tmt_error *err);

/* Waits for the verdict on the part's own digest or zip member, or failing those on its shard, even
 * if the runtime ignores checksums. 0 if none of a known kind covers it. */
int tmt_part_check(struct tmt_runtime *runtime, const struct tmt_part *part, struct tmt_error *err);

/* The whole of a shard, as found in `source`. */
struct tmt_chunk tmt_shard_chunk(const struct tmt_shard *shard, struct tmt_source *source);
