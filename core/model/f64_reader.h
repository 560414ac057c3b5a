/* A tensor's values as doubles, a block at a time, whatever its type and layout. A complex number
 * is two values. */
#pragma once

#include "model/model.h"

enum { TMT_F64_READER_BLOCK = 16 * 1024 };

struct tmt_f64_reader {
	struct tmt_stream *stream;
	double *block;
	/* For 64-bit integers, the rounding error of each value in `block`; otherwise NULL. */
	double *remainders;
	bool is_i64; /* rather than u64 */
};

void tmt_f64_reader_close(struct tmt_f64_reader *values);
#define TMT_F64_READER(name) TMT_CLEANUP(tmt_f64_reader_close) struct tmt_f64_reader name = { 0 }

/* -ENOTSUP, with the reason, if the values cannot be worked out. */
int tmt_f64_reader_count(const struct tmt_tensor *tensor, uint64_t *count, struct tmt_error *err);

int tmt_f64_reader_open(struct tmt_f64_reader *values, struct tmt_runtime *runtime,
			const struct tmt_tensor *tensor, struct tmt_error *err);

/* Fills the block with at most TMT_F64_READER_BLOCK values. */
int tmt_f64_reader_read(struct tmt_f64_reader *values, uint64_t first, size_t count,
			struct tmt_error *err);

/* Whether each of its elements is two values. */
bool tmt_tensor_is_complex(const struct tmt_tensor *tensor);
