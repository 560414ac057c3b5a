#include "stream/numeric/numbers.h"

#include "stream/numeric/floats.h"
#include "stream/numeric/kernels.h"

#include <math.h>

#define CONVERSION(name, From, To, from_pointer, to_pointer, expression)                           \
	TMT_VECTORIZED static void name(const from_pointer in, size_t count, to_pointer out)       \
	{                                                                                          \
		for (size_t i = 0; i < count; i++) {                                               \
			From x;                                                                    \
			memcpy(&x, (const char *)in + i * sizeof(x), sizeof(x));                   \
			To y = (To)(expression);                                                   \
			memcpy((char *)out + i * sizeof(y), &y, sizeof(y));                        \
		}                                                                                  \
	}
#define TO_FLOATS(name, From, expression)                                                          \
	CONVERSION(name, From, float, void *restrict, float *restrict, expression)
#define TO_DOUBLES(name, From) CONVERSION(name, From, double, void *restrict, double *restrict, x)
#define FROM_FLOATS(name, To, expression)                                                          \
	CONVERSION(name, float, To, float *restrict, void *restrict, expression)
#define FROM_DOUBLES(name, To, expression)                                                         \
	CONVERSION(name, double, To, double *restrict, void *restrict, expression)
#define HAS_INFINITY(name, Bits, infinity)                                                         \
	TMT_VECTORIZED static bool name(const void *written, size_t count)                         \
	{                                                                                          \
		Bits found = 0;                                                                    \
		for (size_t i = 0; i < count; i++) {                                               \
			Bits x;                                                                    \
			memcpy(&x, (const char *)written + i * sizeof(x), sizeof(x));              \
			found |= (Bits)(x << 1) == (Bits)((infinity) << 1);                        \
		}                                                                                  \
		return found;                                                                      \
	}

/* Rounding to the odd neighbour keeps a second rounding, to fewer bits, from going wrong. */
static float round_to_odd(double value)
{
	float nearest = (float)value;
	uint32_t bits = tmt_bits_of_float(nearest);
	if (isfinite(nearest) && nearest != value && bits % 2 == 0)
		bits += fabs(value) > fabsf(nearest) ? 1 : -1;
	return tmt_float_of_bits(bits);
}

TO_FLOATS(floats_of_f32, float, x)
TO_FLOATS(floats_of_f16, uint16_t, tmt_float_of_f16(x))
TO_FLOATS(floats_of_bf16, uint16_t, tmt_float_of_bits((uint32_t)x << 16))
TO_FLOATS(floats_of_i16, int16_t, x)
TO_FLOATS(floats_of_u16, uint16_t, x)
TO_FLOATS(floats_of_i8, int8_t, x)
TO_FLOATS(floats_of_u8, uint8_t, x)
TO_FLOATS(floats_of_bool, uint8_t, x != 0)
TO_FLOATS(floats_of_f64, double, x)
TO_FLOATS(floats_of_i32, int32_t, x)
TO_DOUBLES(doubles_of_f64, double)
TO_DOUBLES(doubles_of_i64, int64_t)
TO_DOUBLES(doubles_of_u64, uint64_t)
TO_DOUBLES(doubles_of_i32, int32_t)
TO_DOUBLES(doubles_of_u32, uint32_t)
FROM_FLOATS(f64_of_floats, double, x)
FROM_FLOATS(f32_of_floats, float, x)
FROM_DOUBLES(f32_of_doubles, float, x)
FROM_DOUBLES(f16_of_doubles, uint16_t, tmt_f16_of_float(round_to_odd(x)))
FROM_DOUBLES(bf16_of_doubles, uint16_t, tmt_bf16_of_float(round_to_odd(x)))
FROM_DOUBLES(words_of_doubles, uint32_t, (int64_t)x)
HAS_INFINITY(f32_has_infinity, uint32_t, 0x7f800000U)
HAS_INFINITY(f16_has_infinity, uint16_t, 0x7c00U)
HAS_INFINITY(bf16_has_infinity, uint16_t, 0x7f80U)

static void f16_of_floats(const float *values, size_t count, void *out)
{
	tmt_best_kernels()->round_to_f16(values, count, out);
}

static void bf16_of_floats(const float *values, size_t count, void *out)
{
	tmt_best_kernels()->round_to_bf16(values, count, out);
}

static const struct tmt_number_type types[] = {
	{ "f64", 64, .to_floats = floats_of_f64, .to_doubles = doubles_of_f64,
	  .from_floats = f64_of_floats },
	{ "f32", 32, .to_floats = floats_of_f32, .from_floats = f32_of_floats,
	  .from_doubles = f32_of_doubles, .has_infinity = f32_has_infinity },
	{ "f16", 16, .to_floats = floats_of_f16, .from_floats = f16_of_floats,
	  .from_doubles = f16_of_doubles, .has_infinity = f16_has_infinity },
	{ "bf16", 16, .to_floats = floats_of_bf16, .from_floats = bf16_of_floats,
	  .from_doubles = bf16_of_doubles, .has_infinity = bf16_has_infinity },
	{ "i64", 64, .to_doubles = doubles_of_i64 },
	{ "u64", 64, .to_doubles = doubles_of_u64 },
	{ "i32", 32, .to_floats = floats_of_i32, .to_doubles = doubles_of_i32,
	  .from_doubles = words_of_doubles },
	{ "u32", 32, .to_doubles = doubles_of_u32, .from_doubles = words_of_doubles },
	{ "i16", 16, .to_floats = floats_of_i16 },
	{ "u16", 16, .to_floats = floats_of_u16 },
	{ "i8", 8, .to_floats = floats_of_i8 },
	{ "u8", 8, .to_floats = floats_of_u8 },
	{ "bool", 8, .to_floats = floats_of_bool },
	{ "i4", 4, .is_signed = true },
	{ "u4", 4, .is_signed = false },
	{ "i2", 2, .is_signed = true },
	{ "u2", 2, .is_signed = false },
	{ "f8_e4m3fn", 8, .small = { 4, 3, 7, TMT_NAN_IS_LARGEST } },
	{ "f8_e5m2", 8, .small = { 5, 2, 15, TMT_AS_IEEE } },
	{ "f8_e4m3fnuz", 8, .small = { 4, 3, 8, TMT_NAN_IS_MINUS_ZERO } },
	{ "f8_e5m2fnuz", 8, .small = { 5, 2, 16, TMT_NAN_IS_MINUS_ZERO } },
	{ "f8_e8m0", 8, .small = { 8, 0, 127, TMT_NAN_IS_LARGEST } },
	{ "f4_e2m1", 4, .small = { 2, 1, 1, TMT_NO_NAN } },
};

const struct tmt_number_type *tmt_number_type_named(const char *name)
{
	TMT_FOR_ARRAY(type, types)
		if (strcmp(name, type->name) == 0)
			return type;
	return NULL;
}

static float value_of_small_float(struct tmt_small_float small, unsigned code)
{
	unsigned sign = 1U << (small.exponent_bits + small.fraction_bits), size = code & (sign - 1);
	unsigned one = 1U << small.fraction_bits, fraction = size % one;
	int exponent = (int)(size / one), scale = -small.bias - (int)small.fraction_bits;
	/* A type without a fraction has no zero either. */
	float value = exponent == 0 && one > 1 ? ldexpf((float)fraction, 1 + scale) :
						 ldexpf((float)(one + fraction), exponent + scale);
	if (small.specials == TMT_AS_IEEE && size >= sign - one)
		value = fraction ? NAN : INFINITY;
	if ((small.specials == TMT_NAN_IS_LARGEST && size == sign - 1) ||
	    (small.specials == TMT_NAN_IS_MINUS_ZERO && code == sign))
		value = NAN;
	return code & sign ? -value : value;
}

TMT_INLINE void look_up(const float *table, unsigned bits, const uint8_t *stored, size_t count,
			float *out)
{
	const unsigned in_a_byte = 8 / bits, mask = (1U << bits) - 1;
	for (size_t i = 0; i < count; i++)
		out[i] = table[stored[i / in_a_byte] >> (i % in_a_byte * bits) & mask];
}

void tmt_number_table(const struct tmt_number_type *type, float table[static 256])
{
	int codes = 1 << type->bits;
	for (int code = 0; code < codes; code++)
		table[code] =
			type->small.exponent_bits ?
				value_of_small_float(type->small, (unsigned)code) :
				(float)(type->is_signed && 2 * code >= codes ? code - codes : code);
}

static void floats_by_table(const struct tmt_number_type *type, const uint8_t *stored, size_t count,
			    float *out)
{
	float table[256];
	tmt_number_table(type, table);
	if (type->bits == 8)
		look_up(table, 8, stored, count, out);
	else if (type->bits == 4)
		look_up(table, 4, stored, count, out);
	else
		look_up(table, 2, stored, count, out);
}

static int read_stored(const struct tmt_numbers *numbers, uint64_t first, size_t count, void *out,
		       struct tmt_error *err)
{
	assert(first % TMT_NUMBERS_STEP == 0);
	size_t bits = numbers->type->bits;
	return tmt_stream_read(numbers->stream, out, (count * bits + 7) / 8, first / 8 * bits, err);
}

static void reverse_runs(float *values, size_t count, size_t run)
{
	for (size_t start = 0; run > 1 && start + run <= count; start += run)
		for (float *low = values + start, *high = low + run - 1; low < high; low++, high--)
			TMT_SWAP(*low, *high);
}

int tmt_numbers_read_floats(const struct tmt_numbers *numbers, uint64_t first, size_t count,
			    float *out, struct tmt_error *err)
{
	const struct tmt_number_type *type = numbers->type;
	TMT_AUTOFREE void *stored =
		malloc(type->to_doubles ? count * sizeof(double) : count * type->bits / 8 + 1);
	if (!stored)
		return tmt_fail_memory(err);
	if (type->to_doubles) {
		TMT_TRY(tmt_numbers_read_doubles(numbers, first, count, stored, err));
		floats_of_f64(stored, count, out);
		return 0;
	}
	TMT_TRY(read_stored(numbers, first, count, stored, err));
	if (type->to_floats)
		type->to_floats(stored, count, out);
	else
		floats_by_table(type, stored, count, out);
	reverse_runs(out, count, numbers->reversed);
	return 0;
}

int tmt_numbers_read_doubles(const struct tmt_numbers *numbers, uint64_t first, size_t count,
			     double *out, struct tmt_error *err)
{
	TMT_AUTOFREE void *between = malloc(count * sizeof(double));
	if (!between)
		return tmt_fail_memory(err);
	if (numbers->type->to_doubles) {
		TMT_TRY(read_stored(numbers, first, count, between, err));
		numbers->type->to_doubles(between, count, out);
	} else {
		TMT_TRY(tmt_numbers_read_floats(numbers, first, count, between, err));
		f64_of_floats(between, count, out);
	}
	return 0;
}

int tmt_number_window_move(struct tmt_number_window *window, uint64_t index, struct tmt_error *err)
{
	uint64_t size = window->numbers->stream->size, bits = window->numbers->type->bits;
	uint64_t total = bits < 8 ? size * (8 / bits) : size / (bits / 8);
	assert(index < total);
	window->first = index - index % TMT_NUMBERS_STEP;
	size_t count = tmt_min(TMT_COUNT(window->values), total - window->first);
	int rc = tmt_numbers_read_doubles(window->numbers, window->first, count, window->values,
					  err);
	window->count = rc == 0 ? count : 0;
	return rc;
}
