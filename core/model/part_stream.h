/* Checking the chunks that parts lie in. tensor.h declares the calls that open a part. */
#pragma once

#include "model/tensor.h"
#include "stream/check.h"

/* Waits for the verdict on the part's own digest or zip member, or failing those on its shard, even
 * if the runtime ignores checksums. 0 if none of a known kind covers it. */
int tmt_part_check(struct tmt_runtime *runtime, const struct tmt_part *part, struct tmt_error *err);

/* The whole of a shard, as found in `source`. */
struct tmt_chunk tmt_shard_chunk(const struct tmt_shard *shard, struct tmt_source *source);
