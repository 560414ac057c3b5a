#include "batch/inspect.h"

#include "model/allowance.h"
#include "model/f64_reader.h"
#include "model/verify.h"

#include <math.h>

enum { EDGES = 2 * TMT_EDGE_ITEMS };

/* The values that have just been read. */
struct block {
	const struct tmt_f64_reader *reader;
	uint64_t first; /* the number of its first value */
	size_t count;
	size_t per_element; /* 2 for complex numbers */
};

void tmt_inspection_free(struct tmt_inspection *inspection)
{
	if (inspection)
		tmt_heat_map_free(&inspection->map);
	free(inspection);
}

static void keep_if_here(const struct block *block, uint64_t element, struct tmt_element *out)
{
	uint64_t at = element * block->per_element - block->first;
	if (at >= block->count)
		return;
	const struct tmt_f64_reader *reader = block->reader;
	out->value = reader->block[at];
	if (block->per_element == 2)
		out->rest = reader->block[at + 1];
	else if (reader->remainders)
		out->rest = reader->remainders[at];
}

static uint64_t edge_line(uint64_t lines, size_t edge)
{
	return lines <= EDGES || edge < TMT_EDGE_ITEMS ? edge : lines - EDGES + edge;
}

static void keep_elements(struct tmt_inspection *found, const struct block *block)
{
	uint64_t rows = found->map.rows.lines, columns = found->map.columns.lines;
	for (size_t i = 0; block->first == 0 && i < TMT_FIRST_ELEMENTS; i++)
		keep_if_here(block, i, &found->first[i]);
	struct tmt_element *corner = found->corners;
	for (size_t y = 0; y < tmt_min(rows, EDGES); y++)
		for (size_t x = 0; x < tmt_min(columns, EDGES); x++)
			keep_if_here(block, edge_line(rows, y) * columns + edge_line(columns, x),
				     corner++);
}

/* The first element with a value of this magnitude, which may be NaN. The block must have one. */
static uint64_t find_element(const struct block *block, double magnitude)
{
	const double *values = block->reader->block;
	size_t at = 0;
	while (at + 1 < block->count &&
	       (isnan(magnitude) ? !isnan(values[at]) : fabs(values[at]) != magnitude))
		at++;
	return (block->first + at) / block->per_element;
}

static double magnitude_of(const struct tmt_stats *stats)
{
	return stats->finite > 0 ? fmax(-stats->least, stats->greatest) : -1;
}

static void take_block(struct tmt_inspection *found, const struct block *block, double *scratch)
{
	struct tmt_stats before = found->stats;
	memcpy(scratch, block->reader->block, block->count * sizeof(double));
	struct tmt_stats own = tmt_stats_add(&found->stats, scratch, block->count);
	tmt_histogram_add(&found->histogram, scratch, own.finite, found->stats.least,
			  found->stats.greatest);
	tmt_heat_map_add(&found->map, block->reader->block, block->count);
	keep_elements(found, block);
	if (own.nans > 0 && before.nans == 0)
		found->first_nan = find_element(block, NAN);
	if (own.infinities > 0 && before.infinities == 0)
		found->first_infinity = find_element(block, INFINITY);
	if (magnitude_of(&own) > magnitude_of(&before))
		found->largest = find_element(block, magnitude_of(&own));
}

int tmt_inspect(const struct tmt_selected *selected, size_t height, size_t width,
		struct tmt_progress *progress, struct tmt_inspection **out, struct tmt_error *err)
{
	const struct tmt_tensor *tensor = selected->tensor;
	struct tmt_runtime *runtime = selected->container->runtime;
	TMT_F64_READER(reader);
	uint64_t total, allowance_used = 0;
	TMT_TRY(tmt_f64_reader_count(tensor, &total, err));
	TMT_TRY(tmt_allowance_charge(&allowance_used, tensor, err));
	if (selected->container->options.verify)
		TMT_TRY(tmt_verify_tensor(runtime, tensor, err));
	TMT_TRY(tmt_f64_reader_open(&reader, runtime, tensor, err));

	TMT_CLEANUP(tmt_inspection_free_at)
	struct tmt_inspection *found = calloc(1, sizeof(*found));
	TMT_AUTOFREE double *scratch = malloc(TMT_F64_READER_BLOCK * sizeof(double));
	if (!found || !scratch)
		return tmt_fail_memory(err);
	found->first_nan = found->first_infinity = found->largest = TMT_NO_ELEMENT;
	TMT_TRY(tmt_heat_map_start(&found->map, tensor, height, width, err));
	progress->total = tmt_tensor_size(tensor);
	struct block block = { &reader, .per_element = 1 + tmt_tensor_is_complex(tensor) };
	for (; block.first < total; block.first += block.count) {
		block.count = tmt_min(total - block.first, TMT_F64_READER_BLOCK);
		TMT_TRY(tmt_f64_reader_read(&reader, block.first, block.count, err));
		take_block(found, &block, scratch);
		progress->done =
			(uint64_t)((double)block.first / (double)total * (double)progress->total);
	}
	TMT_TRY(tmt_heat_map_finish(&found->map, err));
	*out = TMT_TAKE(found);
	return 0;
}
