/* Random access to zstd data that has no seek table, such as one large frame. */
#pragma once

#include "stream/stream.h"

/* If the first frame has a checksum, decodes everything once before returning, because a
 * checksum vouches for a frame only at its end. */
int tmt_unseekable_open(struct tmt_stream *stored, uint64_t size, struct tmt_stream **out,
			struct tmt_error *err);
