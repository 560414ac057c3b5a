/* A range is computed a strip at a time: consecutive elements of one matrix, for which each grid is
 * read once and then decoded row by row. */
#include "stream/numeric/scaled.h"

#include "stream/numeric/floats.h"
#include "stream/numeric/kernels.h"

/* A strip across the end of a row may need a whole row of each grid, so longer rows end strips. */
enum { LONG_ROW = 32 * 1024 };

struct scaled {
	struct tmt_values values;
	struct tmt_scaled how;
	struct tmt_grid_reader readers[TMT_GRID_COUNT];
	uint32_t *groups; /* NULL if they follow from the width of a block */
	bool has_global_scale;
	float global_scale;
};

struct strip {
	const struct scaled *self;
	uint64_t first, end; /* within the matrix */
	struct tmt_grid_window windows[TMT_GRID_COUNT];
	struct tmt_grid_run decoded; /* of the scales and zero points, into these two */
	float *scales, *zeros;
};

static void strip_free(struct strip *strip)
{
	TMT_FOR_ARRAY(window, strip->windows)
		tmt_buffer_free(&window->bytes);
	free(strip->scales);
}

/* The numbers of a grid that the strip needs for one of its rows. */
static struct tmt_grid_run run_of(const struct strip *strip, size_t role, uint64_t row)
{
	const struct tmt_scaled *how = &strip->self->how;
	const struct tmt_grid *grid = &how->grids[role];
	if (role != TMT_CODES && strip->self->groups)
		return (struct tmt_grid_run){ row / grid->height, 0, grid->columns };
	uint64_t start = row * how->columns;
	return (struct tmt_grid_run){
		row / grid->height, (tmt_max(strip->first, start) - start) / grid->width,
		tmt_divide_up(tmt_min(strip->end - start, how->columns), grid->width)
	};
}

static int load(struct strip *strip, size_t role, uint64_t matrix, struct tmt_error *err)
{
	const struct tmt_grid_reader *reader = &strip->self->readers[role];
	struct tmt_grid_window *window = &strip->windows[role];
	uint64_t columns = strip->self->how.columns;
	uint64_t top = strip->first / columns, bottom = (strip->end - 1) / columns;
	/* The outer rows may be partial, and share their words with the whole rows next to them. */
	const uint64_t rows[] = { top, top + (top < bottom), bottom - (top < bottom), bottom };
	window->end = 0;
	TMT_FOR_ARRAY(row, rows)
		tmt_grid_cover(&reader->grid, run_of(strip, role, *row), window);
	return tmt_grid_load(reader, matrix, window, err);
}

TMT_VECTORIZED static void divide(float *values, size_t count, float divisor)
{
	for (size_t i = 0; i < count; i++)
		values[i] /= divisor;
}

static void scale_all(float *values, size_t count, float scale, float zero)
{
	tmt_best_kernels()->scale_runs(values, count,
				       (struct tmt_scale_runs){ &scale, &zero, count, 0 });
}

static void decode_scales(struct strip *strip, struct tmt_grid_run run)
{
	const struct scaled *self = strip->self;
	if (memcmp(&run, &strip->decoded, sizeof(run)) == 0)
		return;
	strip->decoded = run;
	tmt_grid_decode(&self->readers[TMT_SCALES], &strip->windows[TMT_SCALES], run,
			strip->scales);
	if (strip->zeros)
		tmt_grid_decode(&self->readers[TMT_ZEROS], &strip->windows[TMT_ZEROS], run,
				strip->zeros);
	if (self->has_global_scale && self->how.divides_by_global_scale)
		divide(strip->scales, run.end - run.first, self->global_scale);
	else if (self->has_global_scale)
		scale_all(strip->scales, run.end - run.first, self->global_scale, 0);
}

/* Returns how many elements of the row belong to the strip. */
static size_t compute_row(struct strip *strip, uint64_t row, float *out)
{
	const struct scaled *self = strip->self;
	const struct tmt_kernels *kernels = tmt_best_kernels();
	struct tmt_grid_run run = run_of(strip, TMT_CODES, row);
	uint64_t count = run.end - run.first, width = self->how.grids[TMT_SCALES].width;
	tmt_grid_decode(&self->readers[TMT_CODES], &strip->windows[TMT_CODES], run, out);
	decode_scales(strip, run_of(strip, TMT_SCALES, row));
	if (self->groups || width == 1)
		kernels->scale_each(out, count, strip->scales, strip->zeros,
				    self->groups ? self->groups + run.first : NULL);
	else
		kernels->scale_runs(out, count,
				    (struct tmt_scale_runs){ strip->scales, strip->zeros, width,
							     run.first % width });
	if (self->how.factor != 0)
		scale_all(out, count, self->how.factor, 0);
	if (self->how.addend != 0)
		scale_all(out, count, 1, -self->how.addend);
	return count;
}

static int scaled_compute(struct tmt_values *values, uint64_t first, size_t count, void *out,
			  struct tmt_error *err)
{
	const struct scaled *self = (struct scaled *)values;
	uint64_t columns = self->how.columns, elements = self->how.rows * columns;
	uint64_t scales = self->how.grids[TMT_SCALES].columns;
	size_t room = self->groups ? scales : tmt_min(scales, count);
	TMT_CLEANUP(strip_free)
	struct strip strip = { .self = self, .scales = malloc(2 * room * sizeof(float)) };
	if (!strip.scales)
		return tmt_fail_memory(err);
	strip.zeros = self->readers[TMT_ZEROS].stream ? strip.scales + room : NULL;

	for (size_t done = 0; done < count;) {
		uint64_t at = first + done, limit = columns > LONG_ROW ? columns : elements;
		strip.first = at % elements;
		strip.end = strip.first + tmt_min(count - done, limit - at % limit);
		strip.decoded.end = 0;
		for (size_t role = 0; role < TMT_GRID_COUNT; role++)
			if (self->readers[role].stream)
				TMT_TRY(load(&strip, role, at / elements, err));
		for (uint64_t row = strip.first / columns; row * columns < strip.end; row++)
			done += compute_row(&strip, row, (float *)out + done);
	}
	return 0;
}

static void scaled_release(struct tmt_values *values)
{
	struct scaled *self = (struct scaled *)values;
	TMT_FOR_ARRAY(reader, self->readers)
		tmt_stream_unref(reader->stream);
	free(self->groups);
}

static int read_groups(struct scaled *self, struct tmt_stream *index, struct tmt_error *err)
{
	const struct tmt_grid *scales = &self->how.grids[TMT_SCALES];
	TMT_AUTOFREE uint32_t *groups = malloc(index->size);
	if (!groups)
		return tmt_fail_memory(err);
	TMT_TRY(tmt_stream_read(index, groups, index->size, 0, err));
	bool is_unset = self->how.may_lack_groups, is_in_order = true;
	for (size_t column = 0; column < self->how.columns; column++)
		is_unset &= groups[column] == UINT32_MAX;
	for (size_t column = 0; !is_unset && column < self->how.columns; column++) {
		if (groups[column] >= scales->columns)
			return tmt_malformed(
				err,
				"the g_idx of tensor '%s' puts column %zu in group %d, "
				"but it has %" PRIu64 " groups",
				self->values.name, column, (int32_t)groups[column],
				scales->columns);
		is_in_order &= groups[column] == column / scales->width;
	}
	self->groups = is_in_order ? NULL : TMT_TAKE(groups);
	return 0;
}

int tmt_scaled_open(const struct tmt_scaled *how, struct tmt_stream *const *inputs,
		    struct tmt_values_spec spec, struct tmt_stream **out, struct tmt_error *err)
{
	struct scaled *self =
		tmt_values_new(sizeof(*self), scaled_compute, inputs[TMT_CODES], spec, false);
	if (!self)
		return tmt_fail_memory(err);
	TMT_AUTOSTREAM struct tmt_stream *stream = &self->values.stream;
	self->values.release = scaled_release;
	self->how = *how;
	for (size_t role = 0; role < TMT_GRID_COUNT; role++)
		if (inputs[role])
			TMT_TRY(tmt_grid_open(&self->readers[role], &how->grids[role], inputs[role],
					      err));
	if (inputs[TMT_GROUP_INDEX])
		TMT_TRY(read_groups(self, inputs[TMT_GROUP_INDEX], err));
	if (inputs[TMT_CODE_TABLE])
		TMT_TRY(tmt_stream_read(inputs[TMT_CODE_TABLE], self->readers[TMT_CODES].table,
					sizeof(float) << how->grids[TMT_CODES].bits, 0, err));
	self->has_global_scale = inputs[TMT_GLOBAL_SCALE];
	if (self->has_global_scale)
		TMT_TRY(tmt_stream_read(inputs[TMT_GLOBAL_SCALE], &self->global_scale,
					sizeof(float), 0, err));
	*out = TMT_TAKE(stream);
	return 0;
}
