/* One frame of the planes encoding, which tensormount-planes(5) specifies. */
#pragma once

#include "stream/codec/plane_order.h"
#include "stream/codec/seekable.h"

/* Offsets in a frame. The planes follow their lengths. */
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

/* The second ignores the frame's checksum. */
tmt_frame_decoder tmt_planes_decode_frame, tmt_planes_decode_unchecked;
