/* One frame of the planes encoding, which tensormount-planes(5) specifies. */
#pragma once

#include "base/error.h"
#include "base/span.h"
#include "stream/plane_order.h"

/* Places in a frame. The planes follow their lengths. */
enum {
	TMT_PLANES_AT_WIDTH = 0,
	TMT_PLANES_AT_ROTATES = 1,
	TMT_PLANES_AT_CHECKSUM = 2,
	TMT_PLANES_AT_LENGTHS = 10,
};

static inline size_t tmt_planes_header_size(unsigned width)
{
	return TMT_PLANES_AT_LENGTHS + width * sizeof(uint32_t);
}

/* A tmt_frame_decoder. */
int tmt_planes_decode_frame(struct tmt_span frame, void *out, size_t size, struct tmt_error *err);
