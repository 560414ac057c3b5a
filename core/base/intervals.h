/* A set of byte ranges, kept in a buffer of tmt_interval: sorted, none empty, and no two
 * overlapping. Running out of memory fails the buffer. */
#pragma once

#include "base/buffer.h"

struct tmt_interval {
	uint64_t start, end;
	uint64_t position; /* where the byte at `start` is kept, for a set that maps bytes */
};

static inline size_t tmt_intervals_count(const struct tmt_buffer *set)
{
	return TMT_ITEM_COUNT(set, struct tmt_interval);
}

/* Gives the first range of [start, end) that is in the set. False if there is none. */
bool tmt_intervals_first(const struct tmt_buffer *set, uint64_t start, uint64_t end,
			 struct tmt_interval *out);

/* Loops over all such ranges. */
#define TMT_FOR_INTERVALS(found, set, from, to)                                                    \
	for (struct tmt_interval(found) = { .end = (from) };                                       \
	     tmt_intervals_first((set), (found).end, (to), &(found));)

/* How many bytes of [start, end) are in the set. */
uint64_t tmt_intervals_measure(const struct tmt_buffer *set, uint64_t start, uint64_t end);

/* Adds an interval, none of which is in the set. It extends the interval before it if its position
 * continues that one's. */
void tmt_intervals_add(struct tmt_buffer *set, struct tmt_interval added);

void tmt_intervals_remove(struct tmt_buffer *set, uint64_t start, uint64_t end);

/* Makes a set of intervals that are in any order and may overlap. Their positions are lost. */
void tmt_intervals_unite(struct tmt_buffer *intervals);
