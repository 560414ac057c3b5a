/* Numbers and arrays as NumPy's array2string() prints them. */
#pragma once

#include "batch/inspect.h"

enum { ARRAY_MAX_RANK = 8 };

struct array {
	const struct tmt_dtype *dtype;
	const uint64_t *shape;
	size_t rank; /* at most ARRAY_MAX_RANK */
	/* In C order, at most TMT_FIRST_ELEMENTS. With `is_summary`, only those within
	 * TMT_EDGE_ITEMS of either end of each axis. */
	const struct tmt_element *elements;
	bool is_summary;
};

/* Adds lines of at most `width` columns, with at most `precision` digits behind a point. */
void array_add_text(struct tmt_buffer *out, const struct array *array, size_t width, int precision);
