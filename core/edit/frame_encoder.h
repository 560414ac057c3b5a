/* Compresses one frame of a seekable encoding. Thread-safe. */
#pragma once

#include "base/span.h"

struct tmt_frame_settings {
	int level;
	/* For the planes encoding, the widest elements to consider: 1, 2, 4 or 8. 0 for zstd. */
	unsigned widest_planes;
};

/* The most that a frame of `size` bytes takes. */
#define TMT_FRAME_BOUND(size) ((size) + (size) / 128 + 128)

/* Returns how many bytes it put in `out`, or 0 without memory. */
size_t tmt_encode_frame(struct tmt_frame_settings settings, struct tmt_span plain, char *out);
