/* A matrix of which some rows are taken from another. */
#pragma once

#include "stream/numeric/values.h"

/* Row `to` of the result is row `from` of the other matrix. */
struct tmt_new_row {
	uint64_t to, from;
};

struct tmt_new_rows {
	uint64_t columns;
	const struct tmt_new_row *rows; /* `to` rises */
	size_t count;
};

/* Both streams are f32. Copies the list of rows. */
int tmt_new_rows_open(const struct tmt_new_rows *change, struct tmt_stream *base,
		      struct tmt_stream *other, struct tmt_values_spec spec,
		      struct tmt_stream **out, struct tmt_error *err);
