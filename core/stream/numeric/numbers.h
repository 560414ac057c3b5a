/* Reads stored numbers of any type as floats or doubles, and writes those as any float type. */
#pragma once

#include "stream/stream.h"

struct tmt_number_type;

/* By the name of a dtype. NULL for complex types, and those whose packing nothing defines. */
const struct tmt_number_type *tmt_number_type_named(const char *name);

const char *tmt_number_name(const struct tmt_number_type *type);
unsigned tmt_number_bits(const struct tmt_number_type *type);

/* Whether a float cannot hold all of its values. */
bool tmt_number_needs_double(const struct tmt_number_type *type);

/* Whether it is one of f64, f32, f16 and bf16, which can be written. */
bool tmt_number_is_plain_float(const struct tmt_number_type *type);

/* Writes f64, f32, f16 or bf16, rounded once. */
void tmt_numbers_from_floats(const struct tmt_number_type *type, const float *values, size_t count,
			     void *out);

/* Writes f32, f16 or bf16, rounded once; or whole numbers as i32 or u32, which wrap around. */
void tmt_numbers_from_doubles(const struct tmt_number_type *type, const double *values,
			      size_t count, void *out);

/* Whether the output of the two calls above has an infinity. False for f64, which cannot overflow.
 */
bool tmt_numbers_have_infinity(const struct tmt_number_type *type, const void *written,
			       size_t count);

/* A stream of numbers. Narrow ones start in the lowest bits of a byte. */
struct tmt_numbers {
	struct tmt_stream *stream; /* NULL for none */
	const struct tmt_number_type *type;
	unsigned reversed; /* if not 0, groups of this many numbers are stored backwards */
};

/* Reads start at a multiple of this, and end at one or at the last number. */
enum { TMT_NUMBERS_STEP = 256 };

int tmt_numbers_read_floats(const struct tmt_numbers *numbers, uint64_t first, size_t count,
			    float *out, struct tmt_error *err);
int tmt_numbers_read_doubles(const struct tmt_numbers *numbers, uint64_t first, size_t count,
			     double *out, struct tmt_error *err);

/* For looking at single numbers, most of them near the one before. Not thread-safe. */
struct tmt_number_window {
	const struct tmt_numbers *numbers;
	uint64_t first;
	size_t count;
	double values[4 * TMT_NUMBERS_STEP];
};

static inline void tmt_number_window_init(struct tmt_number_window *window,
					  const struct tmt_numbers *numbers)
{
	window->numbers = numbers;
	window->first = window->count = 0;
}

/* Moves the window over `index`, which must lie within the stream. */
int tmt_number_window_move(struct tmt_number_window *window, uint64_t index, struct tmt_error *err);

static inline int tmt_number_at(struct tmt_number_window *window, uint64_t index, double *out,
				struct tmt_error *err)
{
	if (index - window->first >= window->count)
		TMT_TRY(tmt_number_window_move(window, index, err));
	*out = window->values[index - window->first];
	return 0;
}
