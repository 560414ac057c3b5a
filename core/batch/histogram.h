/* A histogram that is made in one pass, without knowing the range: its bins double in width when
 * the values outgrow them. */
#pragma once

#include "base/util.h"

enum { TMT_HISTOGRAM_BINS = 8192 };

/* Start it zeroed. Bin i counts the values from (first + i) * 2^exponent on. */
struct tmt_histogram {
	int64_t first;
	int exponent;
	size_t used;
	uint64_t counts[TMT_HISTOGRAM_BINS];
};

/* Counts finite values. `least` and `greatest` are of these and all earlier ones. */
void tmt_histogram_add(struct tmt_histogram *histogram, const double *values, size_t count,
		       double least, double greatest);

/* Shares the counts out among `count` columns, from the least value to the greatest. */
void tmt_histogram_columns(const struct tmt_histogram *histogram, uint64_t *columns, size_t count);
