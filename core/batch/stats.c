#include "batch/stats.h"

#include "base/log.h"
#include "batch/pipeline.h"
#include "batch/value_range.h"
#include "model/allowance.h"
#include "model/transform/scheme.h"
#include "model/verify.h"

#include <math.h>

/* Sums that do not wait for each other, and that the compiler can put into vectors. */
enum { LANES = 4 };

struct piece {
	const struct tmt_selected *selected;
	struct tmt_value_range range;
	double bytes_per_value;
	struct tmt_stats stats;
	int rc;
	struct tmt_error err;
};

struct run {
	const struct tmt_batch *batch;
	struct tmt_progress *progress;
	tmt_stats_visitor *visit;
	void *context;
	size_t next_tensor;
	uint64_t next_value;
	uint64_t allowance_used;
	struct piece sum; /* of the current tensor's pieces so far */
};

double tmt_stats_deviation(const struct tmt_stats *stats)
{
	return sqrt(stats->squares / (double)stats->finite);
}

/* Chan's formula, which loses nothing to a mean that is far from zero. */
static void combine(struct tmt_stats *sum, const struct tmt_stats *more)
{
	uint64_t before = sum->finite;
	sum->finite += more->finite;
	sum->zeros += more->zeros;
	sum->nans += more->nans;
	sum->infinities += more->infinities;
	if (more->finite == 0)
		return;
	double step = more->mean - sum->mean, share = (double)more->finite / (double)sum->finite;
	sum->least = before ? fmin(sum->least, more->least) : more->least;
	sum->greatest = before ? fmax(sum->greatest, more->greatest) : more->greatest;
	sum->mean += step * share;
	sum->squares += more->squares + (before ? step * step * (double)before * share : 0);
}

/* Fills the rest of the last row of lanes. */
static size_t pad(double *values, size_t count, double filling)
{
	for (; count % LANES; count++)
		values[count] = filling;
	return count;
}

/* Each term is scaled first, so that the mean is finite exactly if all values are. */
static double mean_of(double *values, size_t count)
{
	double sums[LANES] = { 0 }, scale = 1.0 / TMT_F64_READER_BLOCK;
	for (size_t i = 0, end = pad(values, count, 0); i < end; i += LANES)
		for (size_t lane = 0; lane < LANES; lane++)
			sums[lane] += values[i + lane] * scale;
	return ((sums[0] + sums[1]) + (sums[2] + sums[3])) / ((double)count * scale);
}

static void measure_spread(double *values, struct tmt_stats *stats)
{
	double least[LANES], greatest[LANES], squares[LANES] = { 0 }, mean = stats->mean;
	size_t count = stats->finite, zeros = 0;
	for (size_t i = 0; i < count; i++)
		zeros += values[i] == 0;
	for (size_t i = 0, end = pad(values, count, mean); i < end; i += LANES)
		for (size_t lane = 0; lane < LANES; lane++)
			squares[lane] += (values[i + lane] - mean) * (values[i + lane] - mean);
	for (size_t lane = 0; lane < LANES; lane++)
		least[lane] = greatest[lane] = values[0];
	for (size_t i = 0, end = pad(values, count, values[0]); i < end; i += LANES)
		for (size_t lane = 0; lane < LANES; lane++) {
			double value = values[i + lane];
			least[lane] = least[lane] < value ? least[lane] : value;
			greatest[lane] = greatest[lane] > value ? greatest[lane] : value;
		}
	stats->zeros = zeros;
	stats->squares = (squares[0] + squares[1]) + (squares[2] + squares[3]);
	stats->least = fmin(fmin(least[0], least[1]), fmin(least[2], least[3]));
	stats->greatest = fmax(fmax(greatest[0], greatest[1]), fmax(greatest[2], greatest[3]));
}

static void keep_finite(double *values, size_t count, struct tmt_stats *stats)
{
	stats->finite = 0;
	for (size_t i = 0; i < count; i++)
		if (isnan(values[i]))
			stats->nans++;
		else if (isinf(values[i]))
			stats->infinities++;
		else
			values[stats->finite++] = values[i];
}

struct tmt_stats tmt_stats_add(struct tmt_stats *sum, double *values, size_t count)
{
	struct tmt_stats stats = { .finite = count, .mean = mean_of(values, count) };
	if (!isfinite(stats.mean)) {
		keep_finite(values, count, &stats);
		stats.mean = mean_of(values, stats.finite);
	}
	if (stats.finite > 0)
		measure_spread(values, &stats);
	combine(sum, &stats);
	return stats;
}

static int measure(struct run *run, struct piece *piece, struct tmt_error *err)
{
	const struct tmt_container *container = piece->selected->container;
	TMT_F64_READER(values);
	if (container->options.verify && piece->range.first == 0)
		TMT_TRY(tmt_verify_tensor(container->runtime, piece->selected->tensor, err));
	TMT_TRY(tmt_f64_reader_open(&values, container->runtime, piece->selected->tensor, err));
	for (uint64_t done = 0; done < piece->range.count; done += TMT_F64_READER_BLOCK) {
		size_t count = tmt_min(piece->range.count - done, TMT_F64_READER_BLOCK);
		TMT_TRY(tmt_f64_reader_read(&values, piece->range.first + done, count, err));
		tmt_stats_add(&piece->stats, values.block, count);
		run->progress->done += (uint64_t)(piece->bytes_per_value * (double)count);
	}
	return 0;
}

static bool next_piece(void *context, void *out)
{
	struct run *run = context;
	struct piece *piece = out;
	if (run->next_tensor == tmt_selected_count(run->batch))
		return false;
	piece->selected = tmt_selected_at(run->batch, run->next_tensor);
	const struct tmt_tensor *tensor = piece->selected->tensor;
	uint64_t total = 0;
	piece->rc = tmt_f64_reader_count(tensor, &total, &piece->err);
	if (piece->rc == 0 && run->next_value == 0)
		piece->rc = tmt_allowance_charge(&run->allowance_used, tensor, &piece->err);
	piece->range = tmt_value_range_take(&run->next_value, total,
					    piece->rc == 0 && tmt_f64_reader_can_split(tensor));
	piece->bytes_per_value = (double)tmt_tensor_size(tensor) / (double)tmt_max(total, 1);
	run->next_tensor += piece->range.is_last;
	return true;
}

static void work_on(void *run, void *item)
{
	struct piece *piece = item;
	if (piece->rc == 0)
		piece->rc = measure(run, piece, &piece->err);
}

static void finish(void *context, void *item)
{
	struct run *run = context;
	struct piece *piece = item, *sum = &run->sum;
	if (piece->range.first == 0 || (piece->rc < 0 && sum->rc == 0))
		*sum = *piece;
	else
		combine(&sum->stats, &piece->stats);
	if (piece->range.is_last)
		run->visit(run->context, piece->selected, sum->rc < 0 ? NULL : &sum->stats,
			   sum->rc < 0 ? sum->err.text : NULL);
}

static void warn_of_codes(const struct tmt_batch *batch)
{
	const struct tmt_container *warned = NULL;
	TMT_FOR_ITEMS(struct tmt_selected, selected, &batch->selected) {
		const struct tmt_tensor *tensor = selected->tensor;
		if (selected->container == warned || !tensor->scheme ||
		    tensor->scheme_role != TMT_SCHEME_CODES)
			continue;
		warned = selected->container;
		tmt_log(TMT_WARNING,
			"%s: it is quantized with %s; the figures are those of the stored codes, "
			"without their scales",
			warned->source->name, tmt_scheme_name(tensor->scheme));
	}
}

int tmt_stats_run(const struct tmt_batch *batch, struct tmt_progress *progress,
		  tmt_stats_visitor *visit, void *context, struct tmt_error *err)
{
	static const struct tmt_pipeline pipeline = { sizeof(struct piece), next_piece, work_on,
						      finish };
	struct run run = {
		.batch = batch, .progress = progress, .visit = visit, .context = context
	};
	TMT_FOR_ITEMS(struct tmt_selected, selected, &batch->selected)
		progress->total += tmt_tensor_size(selected->tensor);
	warn_of_codes(batch);
	return tmt_pipeline_run(&pipeline, &run, err);
}
