/* Which parts of the file's data area are free: all from `tail` on, and the holes below it.
 * Offsets and lengths are multiples of the file's alignment. Not thread-safe. */
#pragma once

#include "base/util.h"

struct tmt_extent {
	uint64_t offset;
	uint64_t capacity; /* 0 for none */
};

enum { TMT_SPACE_MAX_HOLES = 256 };

struct tmt_space {
	uint64_t tail;
	struct tmt_extent holes[TMT_SPACE_MAX_HOLES]; /* never touching each other or the tail */
	size_t hole_count;
};

/* Takes the start of the smallest hole that is large enough. False if there is none. */
bool tmt_space_take_hole(struct tmt_space *space, uint64_t capacity, struct tmt_extent *out);

/* With too many holes, the smallest is forgotten and stays unused. */
void tmt_space_release(struct tmt_space *space, struct tmt_extent extent);
