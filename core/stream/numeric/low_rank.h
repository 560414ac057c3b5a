/* A matrix plus a low-rank update, as LoRA has it: base + scale * (left^T right).
 *
 * Each element's sum runs through the rank in order, in f32, so that its bits depend neither on the
 * range that is read nor on the processor. */
#pragma once

#include "stream/numeric/values.h"

enum { TMT_MAX_LOW_RANK = 16 * 1024, TMT_MAX_NORMED_COLUMNS = 1024 * 1024 };

struct tmt_low_rank {
	uint64_t rows, columns, rank;
	/* Whether a factor is stored as [rows or columns, rank], rather than with the rank first.
	 */
	bool is_left_transposed, is_right_transposed;
	float scale;
	/* DoRA: each row, or each column, is then given the Euclidean norm that a vector names. */
	enum { TMT_NO_NORMS, TMT_ROW_NORMS, TMT_COLUMN_NORMS } norms;
	/* Streams that use this cache share their factors and column norms in it, under `owner`. */
	const struct tmt_cache *cache;
	uint64_t owner;
};

enum { TMT_LOW_RANK_BASE, TMT_LOW_RANK_LEFT, TMT_LOW_RANK_RIGHT, TMT_LOW_RANK_NORMS };

/* `inputs` are f32, in that order. A read computes only its own elements; with row norms all of its
 * rows, and with column norms the whole matrix unless those are cached. */
int tmt_low_rank_open(const struct tmt_low_rank *update, struct tmt_stream *const *inputs,
		      struct tmt_values_spec spec, struct tmt_stream **out, struct tmt_error *err);
