/* A grid is the stored numbers that belong to a stack of matrices: one for each element, such as
 * its code, or one for each block of elements, such as a scale. They may be packed into words. */
#pragma once

#include "base/buffer.h"
#include "stream/numeric/numbers.h"

/* Where a number that is narrower than a word lies. Unless stated, the lowest bits come first. */
enum tmt_packing {
	TMT_ALONG_ROWS,	       /* each row is padded to whole words */
	TMT_HIGH_NIBBLE_FIRST, /* along rows */
	TMT_DOWN_COLUMNS,      /* of 32-bit words */
	TMT_EVEN_ROWS_FIRST,   /* down columns: a word's nibbles are rows 0, 2, 4, 6, 1, 3, 5, 7 */
};

/* A block's height or width, if it is that of the matrix. */
#define TMT_WHOLE UINT64_MAX

struct tmt_grid {
	/* With NULL, a number is ((field + bias) mod 2^bits) - offset. */
	const struct tmt_number_type *type;
	unsigned bits, bias, offset;
	unsigned word_bits;
	enum tmt_packing packing;
	bool pads_words;	/* no field straddles two 32-bit words */
	bool is_transposed;	/* the words that `packing` describes are stored transposed */
	bool is_shared;		/* all matrices have the same numbers */
	uint64_t height, width; /* of a block; those at the edges are cut short */

	/* The rest is set by tmt_grid_lay_out(), for one matrix. */
	uint64_t rows, columns;		  /* of numbers */
	uint64_t word_rows, word_columns; /* before they are transposed */
};

/* For matrices of `rows` by `columns` elements, which must be fewer than 2^56 in all. */
void tmt_grid_lay_out(struct tmt_grid *grid, uint64_t rows, uint64_t columns);

/* The bytes of one matrix. */
uint64_t tmt_grid_size(const struct tmt_grid *grid);

/* An open grid. Thread-safe. */
struct tmt_grid_reader {
	struct tmt_grid grid;
	struct tmt_stream *stream; /* a reference; NULL if it is not open */
	float table[256];	   /* the value of each field; its opener may replace them */
	bool is_e4m3;
};

int tmt_grid_open(struct tmt_grid_reader *reader, const struct tmt_grid *grid,
		  struct tmt_stream *stored, struct tmt_error *err);

/* The numbers in one row of a grid, from column `first` to before `end`. */
struct tmt_grid_run {
	uint64_t row, first, end;
};

/* Some of a matrix's stored bytes, read in one piece. It starts zeroed. */
struct tmt_grid_window {
	uint64_t start, end;
	struct tmt_buffer bytes;
};

/* Widens the window so that it will hold a run. */
void tmt_grid_cover(const struct tmt_grid *grid, struct tmt_grid_run run,
		    struct tmt_grid_window *window);
int tmt_grid_load(const struct tmt_grid_reader *reader, uint64_t matrix,
		  struct tmt_grid_window *window, struct tmt_error *err);

/* The values of a run that the loaded window covers. */
void tmt_grid_decode(const struct tmt_grid_reader *reader, const struct tmt_grid_window *window,
		     struct tmt_grid_run run, float *out);
