/* Whole files inside gzip or zstd. */
#pragma once

#include "stream/stream.h"

/* Gives a source of the decompressed bytes, which takes one pass over them to find their size; or
 * another reference to `source` if that is not compressed. It must go before the runtime does. */
int tmt_source_unwrap(struct tmt_runtime *runtime, struct tmt_source *source,
		      struct tmt_source **out, struct tmt_error *err);
