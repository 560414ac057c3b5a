/* One frame of the delta encoding, which tensormount-delta(5) specifies. All calls are thread-safe.
 *
 * Each element's difference from its base is written in signed digits of one byte. A plane has one
 * digit of every element, or lists those that are not zero with the gaps between them. */
#pragma once

#include "stream/codec/seekable.h"

/* Offsets in a frame, and in the header that each plane starts with. */
enum {
	TMT_DELTA_AT_WIDTH = 0,
	TMT_DELTA_AT_BASE_CHECKSUM = 1,
	TMT_DELTA_AT_CHECKSUM = 9,
	TMT_DELTA_HEADER = 17,

	TMT_DELTA_AT_DIGIT_COUNT = 0,
	TMT_DELTA_AT_GAPS_LENGTH = 4,
	TMT_DELTA_AT_DIGITS_LENGTH = 8,
	TMT_DELTA_PLANE_HEADER = 12,
};

/* These turn the base's bytes in `out` into the frame's. The second ignores both checksums. */
tmt_frame_decoder tmt_delta_decode_frame, tmt_delta_decode_unchecked;

/* Encodes `plain`, which lies at `offset` and consists of elements of 1, 2, 4 or 8 bytes, against
 * the same range of `base`. `out` has room for 128 bytes more than `plain`. Returns how many it
 * took, or 0 without memory or if the base cannot be read. */
size_t tmt_delta_encode_frame(struct tmt_stream *base, uint64_t offset, struct tmt_span plain,
			      unsigned width, char *out);

/* For both sides: little-endian elements, and loops that are compiled once for each width. */

#define TMT_DELTA_WITH_WIDTH(function, width, ...)                                                 \
	((width) == 1 ? function(1, __VA_ARGS__) :                                                 \
	 (width) == 2 ? function(2, __VA_ARGS__) :                                                 \
	 (width) == 4 ? function(4, __VA_ARGS__) :                                                 \
			function(8, __VA_ARGS__))

/* The compiler vectorizes a loop of this constant length. */
enum { TMT_DELTA_STRIDE = 32 };

typedef uint16_t tmt_any_u16 __attribute__((aligned(1), may_alias));
typedef uint32_t tmt_any_u32 __attribute__((aligned(1), may_alias));
typedef uint64_t tmt_any_u64 __attribute__((aligned(1), may_alias));

TMT_INLINE uint64_t tmt_delta_load(unsigned width, const void *elements, size_t at)
{
	return width == 1 ? ((const uint8_t *)elements)[at] :
	       width == 2 ? le16toh(((const tmt_any_u16 *)elements)[at]) :
	       width == 4 ? le32toh(((const tmt_any_u32 *)elements)[at]) :
			    le64toh(((const tmt_any_u64 *)elements)[at]);
}

TMT_INLINE void tmt_delta_store(unsigned width, void *elements, size_t at, uint64_t value)
{
	if (width == 1)
		((uint8_t *)elements)[at] = (uint8_t)value;
	else if (width == 2)
		((tmt_any_u16 *)elements)[at] = htole16((uint16_t)value);
	else if (width == 4)
		((tmt_any_u32 *)elements)[at] = htole32((uint32_t)value);
	else
		((tmt_any_u64 *)elements)[at] = htole64(value);
}
