/* A sparse array as a dense stream. Entries of one cell are added up. */
#pragma once

#include "stream/layout/gather.h"
#include "stream/numeric/values.h"

/* The streams hold as many numbers as the rest implies; what those say is checked as it is read.
 * Each entry is a block of cells, and each cell `cell` values in a row. */
struct tmt_sparse {
	struct tmt_numbers values, indices;
	uint64_t entries; /* in each matrix */
	uint64_t cell;

	/* Without `starts`, `indices` has a row for each of these dimensions. */
	size_t rank;
	uint64_t shape[TMT_MAX_RANK];

	/* With it, there are `batch` matrices of shape[0] by shape[1] blocks. `starts` says where
	 * the entries of each row of blocks begin, or of each column, and `indices` has their
	 * places in it. */
	struct tmt_numbers starts;
	uint64_t batch;
	uint64_t block[2];
	bool by_columns;
};

/* Plain compressed rows are read where they lie. Any other entries are first put in order, in a
 * temporary file if they are many. There must be no more than 2^53 elements.
 * Integers of 32 or 64 bits can also be served as their own type, in which sums wrap around. */
int tmt_scatter_open(const struct tmt_sparse *sparse, struct tmt_values_spec spec,
		     struct tmt_stream **out, struct tmt_error *err);
