/* Summary statistics of each tensor's values. */
#pragma once

#include "batch/batch.h"

struct tmt_stats {
	uint64_t finite, zeros, nans, infinities;
	/* Of the finite values, if there are any. */
	double least, greatest, mean;
	double squares; /* the sum of their squared distances from the mean */
};

/* The population's standard deviation, as NumPy's std(). */
double tmt_stats_deviation(const struct tmt_stats *stats);

/* `stats` is NULL if `failure` says why there are none. */
typedef void tmt_stats_visitor(void *context, const struct tmt_selected *selected,
			       const struct tmt_stats *stats, const char *failure);

/* Works on all processors, and visits the selected tensors in order on the calling thread. */
int tmt_stats_run(const struct tmt_batch *batch, struct tmt_progress *progress,
		  tmt_stats_visitor *visit, void *context, struct tmt_error *err);
