/* A stream that fails if the stored chunk that it comes from contradicts its checksum.
 *
 * Nobody gets all of a damaged stream: the read that would complete it waits for the verdict, and
 * after a bad verdict every read fails. A reader that goes from front to back is hashed beside its
 * reads, so that little is left to wait for. Any other reader waits at once, unless the chunk's
 * frames have checksums of their own, or some of it would have to come from a server. */
#pragma once

#include "stream/check.h"

/* How a stream comes from its chunk. */
struct tmt_chunk_use {
	/* Whether it is the chunk's decoded bytes from `start` on, not derived from them. */
	bool is_range;
	uint64_t start;
	bool is_hashed_as_served; /* it is a range, and the checksum is of the decoded bytes */
	bool has_checked_frames;  /* the decoder checks each frame against a checksum of its own */
};

int tmt_checked_open(struct tmt_stream *inner, const struct tmt_chunk *chunk,
		     struct tmt_chunk_use use, struct tmt_stream **out, struct tmt_error *err);
