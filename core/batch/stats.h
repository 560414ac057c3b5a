/* Summary statistics of each tensor's values. */
#pragma once

#include "batch/batch.h"

struct tmt_stats {
	uint64_t finite, zeros, nans, infinities;
	/* Of the finite values, if there are any. */
	double least, greatest, mean;
	double squares; /* the sum of their squared distances from the mean */
};

/* Counts up to TMT_F64_READER_BLOCK more values, in a block of that size. Leaves the finite ones at
 * its start, and returns the statistics of the block alone. */
struct tmt_stats tmt_stats_add(struct tmt_stats *sum, double *values, size_t count);

static inline uint64_t tmt_stats_count(const struct tmt_stats *stats)
{
	return stats->finite + stats->nans + stats->infinities;
}

/* The population's standard deviation, as NumPy's std(). */
double tmt_stats_deviation(const struct tmt_stats *stats);

/* `stats` is NULL if `failure` says why there are none. */
typedef void tmt_stats_visitor(void *context, const struct tmt_selected *selected,
			       const struct tmt_stats *stats, const char *failure);

/* Works on all processors, and visits the selected tensors in order on the calling thread. */
int tmt_stats_run(const struct tmt_batch *batch, struct tmt_progress *progress,
		  tmt_stats_visitor *visit, void *context, struct tmt_error *err);
