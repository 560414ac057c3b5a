/* Reads stored numbers of any type as floats or doubles, and writes those as any float type. */
#pragma once

#include "stream/stream.h"

/* A float of 8 bits or fewer. */
struct tmt_small_float {
	unsigned exponent_bits, fraction_bits;
	int bias;
	enum { TMT_NO_NAN, TMT_NAN_IS_LARGEST, TMT_NAN_IS_MINUS_ZERO, TMT_AS_IEEE } specials;
};

struct tmt_number_type {
	const char *name;
	unsigned bits;
	/* With neither of the two, values come from a table of all the codes. With both, floats
	 * may be rounded. */
	void (*to_floats)(const void *stored, size_t count, float *out);
	void (*to_doubles)(const void *stored, size_t count, double *out);
	/* These round once. Whole doubles can also become i32 or u32, which wrap around. */
	void (*from_floats)(const float *values, size_t count, void *out);
	void (*from_doubles)(const double *values, size_t count, void *out);
	/* For the floats that can overflow when they are written. */
	bool (*has_infinity)(const void *written, size_t count);
	bool is_signed;
	struct tmt_small_float small; /* without exponent bits for an integer */
};

/* By the name of a dtype. NULL for complex types, and those whose packing nothing defines. */
const struct tmt_number_type *tmt_number_type_named(const char *name);

/* Whether a float cannot hold all of its values. */
static inline bool tmt_number_needs_double(const struct tmt_number_type *type)
{
	return type->to_doubles;
}

/* Whether it is one of f64, f32, f16 and bf16, which can be written. */
static inline bool tmt_number_is_plain_float(const struct tmt_number_type *type)
{
	return type->from_floats;
}

/* The value of each code, for a type that has neither `to_floats` nor `to_doubles`. */
void tmt_number_table(const struct tmt_number_type *type, float table[static 256]);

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
