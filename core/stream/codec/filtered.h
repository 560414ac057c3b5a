/* A stream of one chunk that went through filters. */
#pragma once

#include "stream/codec/filters.h"
#include "stream/stream.h"

/* Whether a chunk of any size can be decoded, in little memory: for zstd or gzip alone. */
bool tmt_filters_can_stream(const struct tmt_filters *filters);

/* Gives the `size` decoded bytes. Most chunks are decoded whole into the cache, at the first read,
 * whose failure then starts with `name`. One that is too large for that, and cannot be streamed,
 * goes to a temporary file at once. */
int tmt_filtered_open(struct tmt_stream *stored, const struct tmt_filters *filters, uint64_t size,
		      const char *name, struct tmt_stream **out, struct tmt_error *err);
