/* A stream of one chunk that went through filters. */
#pragma once

#include "stream/codec/filters.h"
#include "stream/stream.h"

/* Whether a chunk of any size can be decoded, in little memory: for zstd or gzip alone. */
bool tmt_filters_can_stream(const struct tmt_filters *filters);

/* Gives the `size` decoded bytes. A large chunk is streamed if it can be. Any other is decoded
 * whole into the cache at the first read, whose failure then starts with `name`; or at once into a
 * temporary file, if `peers` such chunks would not fit in the cache together. */
int tmt_filtered_open(struct tmt_stream *stored, const struct tmt_filters *filters, uint64_t size,
		      size_t peers, const char *name, struct tmt_stream **out,
		      struct tmt_error *err);
