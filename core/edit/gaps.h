/* The gaps of a file: a set of the ranges that it got by growing, and that have never been written.
 * The kernel writes whole pages of a mapping, whatever the program stored in them. So those close
 * no gap, and in a gap only a byte that is zero counts as never written. */
#pragma once

#include "base/intervals.h"

/* These two forget all gaps if they become too many, or without memory. */
void tmt_gaps_open(struct tmt_buffer *gaps, uint64_t start, uint64_t end);
void tmt_gaps_close(struct tmt_buffer *gaps, uint64_t start, uint64_t end);

/* Whether writing `bytes` over `old`, at `offset`, changes only bytes that were never written. */
bool tmt_gaps_take(const struct tmt_buffer *gaps, const char *old, struct tmt_span bytes,
		   uint64_t offset);
