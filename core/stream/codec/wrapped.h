/* Presents a file that is compressed as a whole, with gzip or zstd, as a source of its content. */
#pragma once

#include "stream/codec/decoder.h"

/* The codec of a file that starts with `head`, or NULL if it is not compressed. */
const struct tmt_codec *tmt_wrapping_codec(struct tmt_span head);

/* Gives a source of the decompressed bytes, which takes one pass over them to find their size; or
 * another reference to `source` if that is not compressed. Release it before the runtime. */
int tmt_source_unwrap(struct tmt_runtime *runtime, struct tmt_source *source,
		      struct tmt_source **out, struct tmt_error *err);
