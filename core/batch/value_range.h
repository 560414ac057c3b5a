/* Shares out a tensor's values among threads, each with an f64 reader of its own. */
#pragma once

#include "model/f64_reader.h"

/* The values of a tensor that one thread works on. */
struct tmt_value_range {
	uint64_t first, count;
	bool is_last;
};

/* Whether several threads can each read a range of the tensor at no extra cost. */
bool tmt_f64_reader_can_split(const struct tmt_tensor *tensor);

/* The range that starts at `*next` of `total` values. Advances `*next`, to 0 after the last. */
struct tmt_value_range tmt_value_range_take(uint64_t *next, uint64_t total, bool can_split);
