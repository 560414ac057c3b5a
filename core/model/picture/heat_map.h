/* Shrinks a tensor to a grid of cells, in one pass and in bounded memory.
 *
 * The tensor is taken as a matrix, whose rows and columns, its lines, are shared out among bands. A
 * cell is where two bands cross. It keeps its value of the largest magnitude, so that no outlier is
 * averaged away; NaN counts as the largest. That would hide a line of zeros, so each band also
 * remembers its weakest line. */
#pragma once

#include "model/tensor.h"

struct tmt_matrix {
	uint64_t rows, columns;
};

/* A scalar or a vector is one row. More than two dimensions are split where that gives the squarest
 * matrix. An empty tensor has neither rows nor columns. */
struct tmt_matrix tmt_matrix_of(const struct tmt_tensor *tensor);

struct tmt_heat_band {
	uint64_t weakest_line;
	uint64_t weakest_peak; /* private */
	bool has_dead_line;    /* all of that line is under a hundredth of a typical cell */
};

struct tmt_heat_axis {
	uint64_t lines;
	size_t band_count, dead_count;
	struct tmt_heat_band *bands;
};

struct tmt_heat_map {
	struct tmt_heat_axis rows, columns;
	/* The magnitude above which a cell is an outlier; 0 if no cell is finite and not 0. */
	double limit;

	/* Private. Values are kept as ranks; see heat_map.c. */
	bool is_complex;
	uint64_t *cells;
	uint64_t *band_peaks, *column_peaks; /* for each column, unless there are too many */
	uint64_t row, column, row_peak;
	size_t row_band, column_band;
};

void tmt_heat_map_free(struct tmt_heat_map *map);
#define TMT_HEAT_MAP(name) TMT_CLEANUP(tmt_heat_map_free) struct tmt_heat_map name = { 0 }

/* Starts a zeroed map of at most `height` by `width` cells. */
int tmt_heat_map_start(struct tmt_heat_map *map, const struct tmt_tensor *tensor, size_t height,
		       size_t width, struct tmt_error *err);

/* Takes the next values, as an f64 reader gives them. A complex number counts by its magnitude. */
void tmt_heat_map_add(struct tmt_heat_map *map, const double *values, size_t count);

/* Call it after the last value. It sets `limit`, and finds the dead lines. */
int tmt_heat_map_finish(struct tmt_heat_map *map, struct tmt_error *err);

double tmt_heat_map_cell(const struct tmt_heat_map *map, size_t row_band, size_t column_band);

/* The first line of a band; for `band_count`, the number of lines. */
uint64_t tmt_heat_band_start(const struct tmt_heat_axis *axis, size_t band);
