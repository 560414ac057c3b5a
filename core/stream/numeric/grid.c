#include "stream/numeric/grid.h"

#include "stream/layout/transpose.h"
#include "stream/numeric/kernels.h"

static bool packs_columns(const struct tmt_grid *grid)
{
	return grid->packing == TMT_DOWN_COLUMNS || grid->packing == TMT_EVEN_ROWS_FIRST;
}

/* Where number `index` of a packed row or column starts in it. */
static uint64_t bit_of(const struct tmt_grid *grid, uint64_t index)
{
	if (grid->packing == TMT_EVEN_ROWS_FIRST)
		return (index / 8 * 8 + index % 2 * 4 + index % 8 / 2) * 4;
	if (!grid->pads_words)
		return index * grid->bits;
	unsigned in_a_word = 32 / grid->bits;
	return index / in_a_word * 32 + index % in_a_word * grid->bits;
}

/* The words that the first `count` numbers of a packed row or column take. */
static uint64_t words_for(const struct tmt_grid *grid, uint64_t count)
{
	return count ? tmt_divide_up(bit_of(grid, count - 1) + grid->bits, grid->word_bits) : 0;
}

static uint64_t size_of_words(const struct tmt_grid *grid, uint64_t count)
{
	return tmt_divide_up(count * grid->word_bits, 8);
}

void tmt_grid_lay_out(struct tmt_grid *grid, uint64_t rows, uint64_t columns)
{
	grid->rows = tmt_divide_up(rows, grid->height);
	grid->columns = tmt_divide_up(columns, grid->width);
	grid->word_rows = packs_columns(grid) ? words_for(grid, grid->rows) : grid->rows;
	grid->word_columns = packs_columns(grid) ? grid->columns : words_for(grid, grid->columns);
}

uint64_t tmt_grid_size(const struct tmt_grid *grid)
{
	return grid->word_rows * size_of_words(grid, grid->word_columns);
}

int tmt_grid_open(struct tmt_grid_reader *reader, const struct tmt_grid *grid,
		  struct tmt_stream *stored, struct tmt_error *err)
{
	*reader = (struct tmt_grid_reader){
		.grid = *grid, .is_e4m3 = grid->type == tmt_number_type_named("f8_e4m3fn")
	};
	if (!grid->type)
		for (unsigned field = 0, count = 1U << grid->bits; field < count; field++)
			reader->table[field] =
				(float)((field + grid->bias) % count) - (float)grid->offset;
	else if (!grid->type->to_floats)
		tmt_number_table(grid->type, reader->table);
	if (grid->is_transposed)
		return tmt_transpose_open(stored, grid->word_columns, grid->word_rows,
					  grid->word_bits / 8, &reader->stream, err);
	reader->stream = tmt_stream_ref(stored);
	return 0;
}

/* A run along a row is decoded from a multiple of this, where a field starts a byte. */
static uint64_t step_of(const struct tmt_grid *grid)
{
	return grid->pads_words ? 32 / grid->bits : 8;
}

/* Where in its matrix a run is decoded from. */
static uint64_t start_of(const struct tmt_grid *grid, struct tmt_grid_run run)
{
	uint64_t row_size = size_of_words(grid, grid->word_columns);
	if (packs_columns(grid))
		return bit_of(grid, run.row) / 32 * row_size + 4 * run.first;
	return run.row * row_size + bit_of(grid, run.first - run.first % step_of(grid)) / 8;
}

/* It includes padding, since a checksum is only sure to be checked once every byte is read. */
static uint64_t end_of(const struct tmt_grid *grid, struct tmt_grid_run run)
{
	uint64_t row_size = size_of_words(grid, grid->word_columns);
	if (packs_columns(grid))
		return (words_for(grid, run.row + 1) - 1) * row_size + 4 * run.end;
	return run.row * row_size + size_of_words(grid, words_for(grid, run.end));
}

void tmt_grid_cover(const struct tmt_grid *grid, struct tmt_grid_run run,
		    struct tmt_grid_window *window)
{
	uint64_t start = start_of(grid, run);
	window->start = window->end ? tmt_min(window->start, start) : start;
	window->end = tmt_max(window->end, end_of(grid, run));
}

int tmt_grid_load(const struct tmt_grid_reader *reader, uint64_t matrix,
		  struct tmt_grid_window *window, struct tmt_error *err)
{
	size_t len = window->end - window->start;
	window->bytes.len = 0;
	char *bytes = tmt_buffer_extend(&window->bytes, len + TMT_KERNEL_SLACK);
	if (!bytes)
		return tmt_fail_memory(err);
	memset(bytes + len, 0, TMT_KERNEL_SLACK);
	uint64_t before = reader->grid.is_shared ? 0 : matrix * tmt_grid_size(&reader->grid);
	return tmt_stream_read(reader->stream, bytes, len, before + window->start, err);
}

static void decode_column_fields(const struct tmt_grid *grid, struct tmt_fields fields,
				 const uint8_t *words, struct tmt_grid_run run, float *out)
{
	unsigned shift = bit_of(grid, run.row) % 32;
	size_t count = run.end - run.first;
	if (shift + grid->bits <= 32) {
		tmt_best_kernels()->look_up_words(fields, words, shift, count, out);
		return;
	}
	for (size_t i = 0; i < count; i++, words += 4) {
		uint32_t field = tmt_load_le32(words) >> shift |
				 tmt_load_le32(words + 4 * grid->word_columns) << (32 - shift);
		out[i] = fields.table[field % (1U << grid->bits)];
	}
}

void tmt_grid_decode(const struct tmt_grid_reader *reader, const struct tmt_grid_window *window,
		     struct tmt_grid_run run, float *out)
{
	const struct tmt_grid *grid = &reader->grid;
	const struct tmt_kernels *kernels = tmt_best_kernels();
	const uint8_t *bytes =
		(uint8_t *)window->bytes.bytes + (start_of(grid, run) - window->start);
	struct tmt_fields fields = { reader->table, grid->bits,
				     grid->packing == TMT_HIGH_NIBBLE_FIRST };
	size_t step = step_of(grid), skipped = run.first % step, count = run.end - run.first;
	if (packs_columns(grid)) {
		decode_column_fields(grid, fields, bytes, run, out);
	} else if (reader->is_e4m3) {
		kernels->look_up_e4m3(reader->table, bytes + skipped, count, out);
	} else if (grid->type && grid->type->to_floats) {
		grid->type->to_floats(bytes + skipped * grid->bits / 8, count, out);
	} else if (!grid->pads_words) {
		kernels->look_up_stream(fields, bytes, skipped, count, out);
	} else {
		for (size_t done = 0, len; done < count; done += len, bytes += 4, skipped = 0) {
			len = tmt_min(step - skipped, count - done);
			tmt_portable_kernels.look_up_stream(fields, bytes, skipped, len,
							    out + done);
		}
	}
}
