#include "stream/numeric/low_rank.h"

#include "base/interrupt.h"
#include "stream/numeric/floats.h"
#include "stream/numeric/panels.h"

#include <math.h>

/* In floats: about how much of a factor is one block of the cache, and how much of the matrix is
 * computed at once for its norms. */
enum { FACTOR_BLOCK = 64 * 1024, NORM_STEP = 64 * 1024 };
/* A row's squares are summed in this many lanes, by the number of their column. */
enum { SUMS = 16 };

struct low_rank {
	struct tmt_values values;
	struct tmt_low_rank update;
	struct tmt_stream *inputs[TMT_LOW_RANK_NORMS + 1];
	size_t per_block; /* of a factor's rows or columns */
};

/* A block of the cache, made from one of the inputs. */
struct block_name {
	unsigned input;
	uint64_t number;
};

static void unpin(struct tmt_block **block)
{
	if (*block)
		tmt_cache_unpin(*block, false);
}
#define AUTOUNPIN TMT_CLEANUP(unpin)

static const float *floats_in(const struct tmt_block *block)
{
	return (const float *)(const void *)block->bytes;
}

static int read_floats(const struct low_rank *self, unsigned input, uint64_t first, size_t count,
		       float *out, struct tmt_error *err)
{
	return tmt_stream_read(self->inputs[input], out, count * sizeof(float),
			       first * sizeof(float), err);
}

typedef int block_filler(const struct low_rank *self, struct block_name name, float *out,
			 struct tmt_error *err);

static int pin(const struct low_rank *self, struct block_name name, size_t floats,
	       block_filler *fill, struct tmt_block **out, struct tmt_error *err)
{
	struct tmt_cache *cache = self->values.stream.runtime->cache;
	struct tmt_block_key key = { self->update.owner,
				     name.number * TMT_COUNT(self->inputs) + name.input };
	while (!(*out = tmt_cache_find(cache, key))) {
		struct tmt_block *block;
		TMT_TRY(tmt_interrupt_check(err));
		int rc = tmt_cache_claim(cache, key, floats * sizeof(float), &block);
		if (rc == -EEXIST)
			continue;
		if (rc < 0)
			return tmt_fail_memory(err);
		rc = fill(self, name, (float *)(void *)block->bytes, err);
		tmt_cache_filled(block, rc == 0);
		*out = rc == 0 ? block : NULL;
		return rc;
	}
	return 0;
}

static uint64_t length_of(const struct low_rank *self, unsigned factor)
{
	return factor == TMT_LOW_RANK_LEFT ? self->update.rows : self->update.columns;
}

static size_t count_in(const struct low_rank *self, struct block_name name)
{
	return tmt_min(self->per_block,
		       length_of(self, name.input) - name.number * self->per_block);
}

static int fill_panels(const struct low_rank *self, struct block_name name, float *out,
		       struct tmt_error *err)
{
	size_t rank = self->update.rank, count = count_in(self, name);
	uint64_t first = name.number * self->per_block;
	bool is_transposed = name.input == TMT_LOW_RANK_LEFT ? self->update.is_left_transposed :
							       self->update.is_right_transposed;
	TMT_AUTOFREE float *stored = malloc(count * rank * sizeof(float));
	if (!stored)
		return tmt_fail_memory(err);
	if (is_transposed)
		TMT_TRY(read_floats(self, name.input, first * rank, count * rank, stored, err));
	for (size_t step = 0; step < rank && !is_transposed; step++)
		TMT_TRY(read_floats(self, name.input, step * length_of(self, name.input) + first,
				    count, stored + step * count, err));
	size_t index_stride = is_transposed ? rank : 1, step_stride = is_transposed ? 1 : count;
	for (size_t start = 0; start < count; start += TMT_PANEL)
		for (size_t step = 0; step < rank; step++)
			for (size_t i = start; i < start + TMT_PANEL; i++)
				*out++ = i < count ? stored[i * index_stride + step * step_stride] :
						     0;
	return 0;
}

/* Pins the start of a range of a factor's rows or columns: as much as lies in one block. */
static int pin_panels(const struct low_rank *self, unsigned factor, uint64_t first, size_t count,
		      struct tmt_block **block, struct tmt_panels *out, struct tmt_error *err)
{
	struct block_name name = { factor, first / self->per_block };
	size_t floats = tmt_round_up(count_in(self, name), TMT_PANEL) * self->update.rank,
	       skip = first % self->per_block;
	TMT_TRY(pin(self, name, floats, fill_panels, block, err));
	*out = (struct tmt_panels){ floats_in(*block), skip,
				    tmt_min(count, self->per_block - skip) };
	return 0;
}

static int add_to_rows(const struct low_rank *self, struct tmt_panels left, uint64_t column,
		       size_t width, float *out, struct tmt_error *err)
{
	struct tmt_panels right;
	for (size_t done = 0; done < width; done += right.count) {
		AUTOUNPIN struct tmt_block *block = NULL;
		TMT_TRY(pin_panels(self, TMT_LOW_RANK_RIGHT, column + done, width - done, &block,
				   &right, err));
		tmt_panels_add_product(out + done, self->update.columns, left, right,
				       self->update.rank, self->update.scale);
	}
	return 0;
}

/* Any range of the sum, before norms are applied. It is cut at the columns where it starts and
 * ends, into three rectangles that together pass over the right factor only once. */
static int compute_sum(const struct low_rank *self, uint64_t first, size_t count, float *out,
		       struct tmt_error *err)
{
	uint64_t columns = self->update.columns, start = first % columns,
		 end = (first + count) % columns;
	const uint64_t cuts[] = { 0, tmt_min(start, end), tmt_max(start, end), columns };
	TMT_TRY(read_floats(self, TMT_LOW_RANK_BASE, first, count, out, err));
	for (size_t i = 0; i + 1 < TMT_COUNT(cuts); i++) {
		uint64_t column = cuts[i], width = cuts[i + 1] - column,
			 row = first / columns + (column < start),
			 end_row = (first + count) / columns + (column < end);
		for (struct tmt_panels left; width > 0 && row < end_row; row += left.count) {
			AUTOUNPIN struct tmt_block *block = NULL;
			TMT_TRY(pin_panels(self, TMT_LOW_RANK_LEFT, row, end_row - row, &block,
					   &left, err));
			TMT_TRY(add_to_rows(self, left, column, width,
					    out + (row * columns + column - first), err));
		}
	}
	return 0;
}

TMT_VECTORIZED static void add_squares(double *restrict sums, const float *restrict values,
				       size_t count)
{
	for (size_t i = 0; i < count; i++)
		sums[i] += (double)values[i] * values[i];
}

TMT_VECTORIZED static void add_squares_in_lanes(double *restrict sums, const float *restrict values,
						size_t count)
{
	size_t start = 0;
	for (; start + SUMS <= count; start += SUMS)
		for (size_t i = 0; i < SUMS; i++)
			sums[i] += (double)values[start + i] * values[start + i];
	for (size_t i = 0; start + i < count; i++)
		sums[i] += (double)values[start + i] * values[start + i];
}

TMT_VECTORIZED static void multiply_all(float *values, float gain, size_t count)
{
	for (size_t i = 0; i < count; i++)
		values[i] *= gain;
}

TMT_VECTORIZED static void multiply_each(float *restrict values, const float *restrict gains,
					 size_t count)
{
	for (size_t i = 0; i < count; i++)
		values[i] *= gains[i];
}

static int add_squares_of_row(const struct low_rank *self, uint64_t row, double *sums,
			      struct tmt_error *err)
{
	uint64_t columns = self->update.columns;
	TMT_AUTOFREE float *values = malloc(tmt_min(columns, NORM_STEP) * sizeof(float));
	if (!values)
		return tmt_fail_memory(err);
	for (uint64_t done = 0; done < columns; done += NORM_STEP) {
		size_t count = tmt_min(NORM_STEP, columns - done);
		TMT_TRY(tmt_interrupt_check(err));
		TMT_TRY(compute_sum(self, row * columns + done, count, values, err));
		add_squares_in_lanes(sums, values, count);
	}
	return 0;
}

static int apply_row_norms(const struct low_rank *self, uint64_t first, size_t count, float *values,
			   struct tmt_error *err)
{
	uint64_t columns = self->update.columns, top = first / columns;
	size_t rows = (first + count - 1) / columns - top + 1;
	TMT_AUTOFREE float *wanted = malloc(rows * sizeof(float));
	if (!wanted)
		return tmt_fail_memory(err);
	TMT_TRY(read_floats(self, TMT_LOW_RANK_NORMS, top, rows, wanted, err));
	for (size_t i = 0, done = 0, width; i < rows; i++, done += width) {
		double sums[SUMS] = { 0 }, total = 0;
		width = tmt_min(columns - (first + done) % columns, count - done);
		if (width == columns)
			add_squares_in_lanes(sums, values + done, width);
		else
			TMT_TRY(add_squares_of_row(self, top + i, sums, err));
		TMT_FOR_ARRAY(sum, sums)
			total += *sum;
		multiply_all(values + done, wanted[i] / (float)sqrt(total), width);
	}
	return 0;
}

/* What each column is multiplied by. */
static int fill_gains(const struct low_rank *self, struct block_name name, float *out,
		      struct tmt_error *err)
{
	size_t columns = self->update.columns, step = tmt_divide_up(NORM_STEP, columns);
	TMT_AUTOFREE double *sums = calloc(columns, sizeof(double));
	TMT_AUTOFREE float *values = malloc(step * columns * sizeof(float));
	if (!sums || !values)
		return tmt_fail_memory(err);
	for (uint64_t row = 0; row < self->update.rows; row += step) {
		size_t rows = tmt_min(step, self->update.rows - row);
		TMT_TRY(tmt_interrupt_check(err));
		TMT_TRY(compute_sum(self, row * columns, rows * columns, values, err));
		for (size_t i = 0; i < rows; i++)
			add_squares(sums, values + i * columns, columns);
	}
	TMT_TRY(read_floats(self, name.input, 0, columns, out, err));
	for (size_t i = 0; i < columns; i++)
		out[i] /= (float)sqrt(sums[i]);
	return 0;
}

static int compute(struct tmt_values *values, uint64_t first, size_t count, void *out,
		   struct tmt_error *err)
{
	const struct low_rank *self = (struct low_rank *)values;
	uint64_t columns = self->update.columns;
	AUTOUNPIN struct tmt_block *gains = NULL;
	if (self->update.norms == TMT_COLUMN_NORMS)
		TMT_TRY(pin(self, (struct block_name){ TMT_LOW_RANK_NORMS, 0 }, columns, fill_gains,
			    &gains, err));
	TMT_TRY(compute_sum(self, first, count, out, err));
	for (size_t done = 0, width; gains && done < count; done += width) {
		size_t column = (first + done) % columns;
		width = tmt_min(columns - column, count - done);
		multiply_each((float *)out + done, floats_in(gains) + column, width);
	}
	return self->update.norms == TMT_ROW_NORMS ? apply_row_norms(self, first, count, out, err) :
						     0;
}

static void release(struct tmt_values *values)
{
	TMT_FOR_ARRAY(input, ((struct low_rank *)values)->inputs)
		tmt_stream_unref(*input);
}

int tmt_low_rank_open(const struct tmt_low_rank *update, struct tmt_stream *const *inputs,
		      struct tmt_values_spec spec, struct tmt_stream **out, struct tmt_error *err)
{
	assert(update->rank > 0 && update->rank <= TMT_MAX_LOW_RANK);
	assert(update->norms != TMT_COLUMN_NORMS || update->columns <= TMT_MAX_NORMED_COLUMNS);
	struct low_rank *self = tmt_values_new(sizeof(*self), compute, inputs[0], spec, false);
	if (!self)
		return tmt_fail_memory(err);
	struct tmt_cache *cache = inputs[0]->runtime->cache;
	self->update = *update;
	if (cache != update->cache)
		self->update.owner = tmt_cache_new_owner(cache);
	self->per_block = tmt_round_up(FACTOR_BLOCK / update->rank, TMT_PANEL);
	for (size_t i = 0; i < TMT_COUNT(self->inputs) - (update->norms == TMT_NO_NORMS); i++)
		self->inputs[i] = tmt_stream_ref(inputs[i]);
	self->values.release = release;
	*out = &self->values.stream;
	return 0;
}
