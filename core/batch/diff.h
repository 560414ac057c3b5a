/* How two models differ, whatever their formats. Tensors are paired by name. */
#pragma once

#include "batch/attribute_diff.h"
#include "batch/batch.h"

enum {
	TMT_CHANGED_DTYPE = 1 << 0,
	TMT_CHANGED_SHAPE = 1 << 1,
	TMT_CHANGED_LAYOUT = 1 << 2, /* or its parameters */
	TMT_CHANGED_VALUES = 1 << 3,
	TMT_CHANGED_BYTES = 1 << 4, /* of a tensor whose values cannot be worked out */
};

struct tmt_distance {
	uint64_t count;
	uint64_t differing;	 /* by more than the tolerance */
	uint64_t nonfinite;	 /* of those, the ones with NaN or an infinity on either side */
	double largest, squares; /* over all but those */
};

struct tmt_difference {
	const struct tmt_tensor *a, *b;	     /* one is NULL if only the other model has the name */
	unsigned changes;		     /* TMT_CHANGED_*; 0 if they count as equal */
	const struct tmt_distance *distance; /* NULL if their values were not compared */
	const char *failure;		     /* NULL, or why they could not be compared */
};

/* The root of the mean square. */
double tmt_distance_rms(const struct tmt_distance *distance);

struct tmt_comparison {
	const struct tmt_container *a, *b;
	/* With a tolerance, tensors whose values lie within it are equal whatever their types. */
	bool has_tolerance;
	double tolerance;
	struct tmt_progress *progress;
	/* Gets every name, in natural order, on the calling thread. */
	void (*visit)(void *context, const struct tmt_difference *difference);
	/* Gets each attribute that differs: the containers', then those of the tensors that both
	 * have. NULL if attributes are not to be compared. */
	void (*visit_attribute)(void *context, const struct tmt_attribute_difference *difference);
	/* Gets each side file that differs, if both sides can hold any; one of the two may be NULL.
	 * NULL if they are not to be compared. */
	void (*visit_file)(void *context, const struct tmt_tensor *a, const struct tmt_tensor *b);
	void *context;
};

/* Works on all processors. NaN equals NaN, and -0 equals 0. */
int tmt_diff_run(const struct tmt_comparison *comparison, struct tmt_error *err);
