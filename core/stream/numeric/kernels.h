/* The inner loops of dequantizing, in plain C and with AVX2. Both sets give the same bits. */
#pragma once

#include "base/util.h"

/* The loops may read this many bytes past the last number. */
enum { TMT_KERNEL_SLACK = 16 };

/* Fields of 1 to 8 bits, whose values are in a table of 256. */
struct tmt_fields {
	const float *table;
	unsigned bits;
	bool is_high_nibble_first; /* for 4 bits; otherwise the lowest bits come first */
};

/* Runs of `length` values that share a scale and a zero point. The first lacks `skipped` values. */
struct tmt_scale_runs {
	const float *scales, *zeros; /* `zeros` may be NULL, here and below */
	uint64_t length, skipped;
};

struct tmt_kernels {
	/* Of fields that follow one another without gaps, those from number `first` on. */
	void (*look_up_stream)(struct tmt_fields fields, const uint8_t *bytes, size_t first,
			       size_t count, float *out);
	/* The same for whole bytes of f8_e4m3fn, which must be what `table` holds. */
	void (*look_up_e4m3)(const float *table, const uint8_t *bytes, size_t count, float *out);
	/* The field at bit `shift` of each 32-bit word. It must not reach past the word. */
	void (*look_up_words)(struct tmt_fields fields, const uint8_t *words, unsigned shift,
			      size_t count, float *out);

	/* These turn each value into (value - zero) * scale. */
	void (*scale_runs)(float *values, size_t count, struct tmt_scale_runs runs);
	/* Value i takes the scale and zero point number groups[i], or without `groups` number i. */
	void (*scale_each)(float *values, size_t count, const float *scales, const float *zeros,
			   const uint32_t *groups);

	/* These round as floats.h does. */
	void (*round_to_bf16)(const float *values, size_t count, void *out);
	void (*round_to_f16)(const float *values, size_t count, void *out);
};

extern const struct tmt_kernels tmt_portable_kernels;

/* The fastest that this processor can run. */
const struct tmt_kernels *tmt_best_kernels(void);
