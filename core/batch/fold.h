/* Folds tensors that are alike, and whose paths differ only in their numbers, into one row:
 * layers.{0..29}.experts.{0..3,6}.weight. A row stands for every combination of its numbers. */
#pragma once

#include "model/tensor.h"

struct tmt_folded {
	struct tmt_span path;
	const struct tmt_tensor *first; /* the rest have its type, shape and encoding */
	uint64_t size;			/* of all of them */
	size_t position;		/* of the first */
	size_t anchor;			/* the position of the row that it is listed with */
};

/* `tensors` holds pointers to tensors that have their paths. Fills `out` with tmt_folded, in the
 * same order, except that rows which differ only in their type come together. New paths lie in
 * `arena`. */
int tmt_fold(const struct tmt_buffer *tensors, struct tmt_buffer *out, struct tmt_arena *arena,
	     struct tmt_error *err);
