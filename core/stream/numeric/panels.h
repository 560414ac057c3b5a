/* The product of two thin matrices of floats, each laid out in panels: for each TMT_PANEL indexes
 * in turn, their values at each step of the rank. The last panel is padded. */
#pragma once

#include "base/util.h"

enum { TMT_PANEL = 16 };

/* A range of the indexes of such a matrix. */
struct tmt_panels {
	const float *values;
	size_t first, count;
};

static inline size_t tmt_panel_offset(size_t index, size_t step, size_t rank)
{
	return (index / TMT_PANEL * rank + step) * TMT_PANEL + index % TMT_PANEL;
}

/* For row i of `left` and column j of `right`, each counted from `first`, adds their scalar product
 * times `scale` to out[i * stride + j]. */
void tmt_panels_add_product(float *out, size_t stride, struct tmt_panels left,
			    struct tmt_panels right, size_t rank, float scale);
