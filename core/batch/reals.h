/* A tensor's values as doubles, a block at a time, whatever its type and layout. A complex number
 * is two values. */
#pragma once

#include "catalog/catalog.h"

enum { TMT_REALS_BLOCK = 16 * 1024 };

struct tmt_reals {
	struct tmt_stream *stream;
	enum { TMT_REALS_EXACT, TMT_REALS_I64, TMT_REALS_U64 } kind;
	double *block;
	/* NULL, or for 64-bit integers what to add to each of `block` to make it exact. */
	double *rests;
};

void tmt_reals_close(struct tmt_reals *values);
#define TMT_REALS(name) TMT_CLEANUP(tmt_reals_close) struct tmt_reals name = { 0 }

/* -ENOTSUP, with the reason, if the values cannot be worked out. */
int tmt_reals_count(const struct tmt_tensor *tensor, uint64_t *count, struct tmt_error *err);

int tmt_reals_open(struct tmt_reals *values, struct tmt_runtime *runtime,
		   const struct tmt_tensor *tensor, struct tmt_error *err);

/* Fills the block with at most TMT_REALS_BLOCK values. */
int tmt_reals_read(struct tmt_reals *values, uint64_t first, size_t count, struct tmt_error *err);

/* A run of a tensor's values, as one thread's share of the work. */
struct tmt_reals_share {
	uint64_t first, count;
	bool is_last;
};

/* Whether several threads can each read a run of it at no extra cost. */
bool tmt_reals_can_split(const struct tmt_tensor *tensor);

/* The share that starts at `*next` of `total` values. Moves that on, or to 0 after the last. */
struct tmt_reals_share tmt_reals_take_share(uint64_t *next, uint64_t total, bool can_split);
