/* How far apart two runs of numbers are. NaN equals NaN, and -0 equals 0. */
#pragma once

#include "batch/value_range.h"

struct tmt_distance {
	uint64_t count;
	uint64_t differing;	 /* by more than the tolerance */
	uint64_t nonfinite;	 /* of those, the ones with NaN or an infinity on either side */
	double largest, squares; /* of the differences between finite values */
	/* Over the same pairs. They are needed, and complete, only if `squares` is not 0. */
	double a_squares, b_squares, products;
};

/* Adds the first `count` values of the readers' blocks to all but `distance->count`. */
void tmt_distance_measure(struct tmt_distance *distance, const struct tmt_f64_reader *a,
			  const struct tmt_f64_reader *b, size_t count, double tolerance);

void tmt_distance_add(struct tmt_distance *sum, const struct tmt_distance *more);

/* The root of the mean square of the differences. */
double tmt_distance_rms(const struct tmt_distance *distance);

/* That over the RMS of A: 0 for equal values, and infinite if only A is all zeros. */
double tmt_distance_relative(const struct tmt_distance *distance);

/* 1 for equal values, and NaN if only one side is all zeros. */
double tmt_distance_cosine(const struct tmt_distance *distance);
