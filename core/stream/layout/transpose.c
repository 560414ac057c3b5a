/* A block is a band of the input's columns, so filling it takes a short run from every row. The
 * runs of a few rows make a tile, which is turned while it is in the processor's cache. */
#include "stream/layout/transpose.h"

#include "stream/blocks.h"

/* A longer run would save little of the cost of its read. */
#define RUN TMT_KIB
#define MIN_BAND (64 * TMT_KIB)
#define MAX_BAND (4 * TMT_MIB)
/* Reading this much between two runs costs less than another call. */
#define CHEAP_GAP (2 * TMT_KIB)
enum { TILE_ROWS = 16 };

struct transpose {
	struct tmt_blocks blocks;
	uint64_t rows, columns; /* of the input */
	size_t element_size;
};

struct tile {
	const char *from;
	char *to;
	size_t from_step, to_step; /* between the rows of each */
	size_t rows, columns;
};

TMT_INLINE void turn_elements(struct tile tile, size_t size)
{
	for (size_t column = 0; column < tile.columns; column++)
		for (size_t row = 0; row < tile.rows; row++)
			memcpy(tile.to + column * tile.to_step + row * size,
			       tile.from + row * tile.from_step + column * size, size);
}

/* With a constant size, memcpy is one move. */
static void turn(struct tile tile, size_t size)
{
	if (size == 4)
		turn_elements(tile, 4);
	else if (size == 2)
		turn_elements(tile, 2);
	else if (size == 1)
		turn_elements(tile, 1);
	else
		turn_elements(tile, 8);
}

/* Turns `count` columns of one matrix, the first of which starts at `offset` in the input. */
static int turn_columns(const struct transpose *self, uint64_t offset, size_t count, char *to,
			struct tmt_error *err)
{
	struct tmt_stream *inner = self->blocks.stream.inputs[0];
	size_t size = self->element_size, run = count * size, row_size = self->columns * size;
	bool reads_gaps = row_size - run <= CHEAP_GAP;
	struct tile tile = { .from_step = reads_gaps ? row_size : run,
			     .to_step = self->rows * size,
			     .columns = count };
	TMT_AUTOFREE char *runs = malloc(tmt_min(TILE_ROWS, self->rows) * tile.from_step);
	if (!runs)
		return tmt_fail_memory(err);
	tile.from = runs;
	for (uint64_t row = 0; row < self->rows; row += tile.rows) {
		tile.rows = tmt_min(TILE_ROWS, self->rows - row);
		tile.to = to + row * size;
		size_t reads = reads_gaps ? 1 : tile.rows;
		size_t len = reads_gaps ? (tile.rows - 1) * row_size + run : run;
		for (size_t i = 0; i < reads; i++)
			TMT_TRY(tmt_stream_read(inner, runs + i * run, len,
						offset + (row + i) * row_size, err));
		turn(tile, size);
	}
	return 0;
}

static int transpose_fill(struct tmt_blocks *blocks, struct tmt_block *block, struct tmt_error *err)
{
	const struct transpose *self = (struct transpose *)blocks;
	size_t column_size = self->rows * self->element_size;
	uint64_t next = block->key.index * (blocks->block_size / column_size);
	for (size_t done = 0, count; done < block->size; done += count * column_size) {
		uint64_t column = next % self->columns;
		count = tmt_min((block->size - done) / column_size, self->columns - column);
		TMT_TRY(turn_columns(self,
				     (next - column) * column_size + column * self->element_size,
				     count, (char *)block->bytes + done, err));
		next += count;
	}
	return 0;
}

int tmt_transpose_open(struct tmt_stream *inner, uint64_t rows, uint64_t columns,
		       size_t element_size, struct tmt_stream **out, struct tmt_error *err)
{
	static const struct tmt_blocks_ops ops = { .fill = transpose_fill };
	if (rows == 1 || columns == 1) {
		*out = tmt_stream_ref(inner);
		return 0;
	}
	struct transpose *self = calloc(1, sizeof(*self));
	if (!self)
		return tmt_fail_memory(err);
	self->rows = rows;
	self->columns = columns;
	self->element_size = element_size;
	uint64_t column_size = rows * element_size;
	uint64_t most = tmt_min(MAX_BAND, tmt_cache_room(inner->runtime->cache) / 8);
	uint64_t wanted = tmt_max(RUN / element_size, MIN_BAND / column_size);
	size_t band = tmt_max(tmt_min(wanted, most / column_size), 1) * column_size;
	tmt_blocks_init(&self->blocks, &ops, inner->runtime, inner->size, band,
			tmt_divide_up(inner->size, band));
	tmt_stream_add_input(&self->blocks.stream, inner);
	*out = &self->blocks.stream;
	return 0;
}
