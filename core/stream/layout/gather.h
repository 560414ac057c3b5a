/* Elements that lie at any strides, as a stream in C order. */
#pragma once

#include "stream/stream.h"

enum { TMT_MAX_RANK = 64 };

struct tmt_strides {
	size_t element_size;
	size_t rank;
	const uint64_t *shape;
	const uint64_t *steps; /* in elements, for each dimension */
};

/* The elements, of which there is at least one, must lie within `inner`. Copies `strides`. If
 * `inner` is slow to read out of order and does not fit the cache, it is first copied to a
 * temporary file. */
int tmt_gather_open(struct tmt_stream *inner, bool seeks_slowly, const struct tmt_strides *strides,
		    struct tmt_stream **out, struct tmt_error *err);
