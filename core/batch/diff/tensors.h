/* Compares paired tensors on all processors: by their bytes, and where those differ by value. */
#pragma once

#include "batch/diff/distance.h"
#include "batch/diff/pairs.h"
#include "batch/diff/types.h"

struct tmt_difference {
	const struct tmt_pair *pair;
	unsigned changes;  /* TMT_CHANGED_* */
	bool has_distance; /* their values were compared */
	struct tmt_distance distance;
	const char *failure; /* NULL, or why they could not be compared */
};

/* Adds a tmt_difference for each tmt_pair. A pair that cannot be read is logged, and its `failure`
 * lies in the arena. Values within the tolerance are equal. */
int tmt_tensors_diff(struct tmt_buffer *differences, const struct tmt_buffer *pairs,
		     double tolerance, struct tmt_progress *progress, struct tmt_arena *arena,
		     struct tmt_error *err);
