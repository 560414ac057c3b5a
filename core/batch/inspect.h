/* All that the command show says of one tensor, gathered in one pass over its values. */
#pragma once

#include "batch/histogram.h"
#include "batch/stats.h"
#include "model/picture/heat_map.h"

struct tmt_element {
	double value;
	double rest; /* the imaginary part, or what a 64-bit integer loses as a double */
};

/* As NumPy's: the elements kept at each end of an axis, and the most that are printed in full. */
enum { TMT_EDGE_ITEMS = 3, TMT_FIRST_ELEMENTS = 1000 };

#define TMT_NO_ELEMENT UINT64_MAX

struct tmt_inspection {
	struct tmt_stats stats;
	struct tmt_histogram histogram;
	struct tmt_heat_map map;
	/* The numbers of elements, in C order. `largest` has the largest finite magnitude. */
	uint64_t first_nan, first_infinity, largest;
	struct tmt_element first[TMT_FIRST_ELEMENTS];
	/* Of the tensor as a matrix, row after row: those within TMT_EDGE_ITEMS of two sides. */
	struct tmt_element corners[4 * TMT_EDGE_ITEMS * TMT_EDGE_ITEMS];
};

/* Takes NULL too. */
void tmt_inspection_free(struct tmt_inspection *inspection);
TMT_DEFINE_CLEANUP(tmt_inspection_free, struct tmt_inspection)

/* The heat map has at most `height` by `width` cells. */
int tmt_inspect(const struct tmt_selected *selected, size_t height, size_t width,
		struct tmt_progress *progress, struct tmt_inspection **out, struct tmt_error *err);
