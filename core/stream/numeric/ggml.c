/* Dequantizes ggml's blocks. Every product and sum is that of the gguf package, in its order, so
 * that the results are the same bit for bit. */
#include "stream/numeric/floats.h"
#include "stream/numeric/values.h"

#define IN const uint8_t *restrict
#define OUT float *restrict

TMT_INLINE float half_at(IN bytes)
{
	return tmt_float_of_f16(bytes[0] | (uint32_t)bytes[1] << 8);
}

/* Of 16 bytes, the low nibbles come first. `high` has each code's fifth bit. */
TMT_INLINE void unpack_32(IN bytes, uint32_t high, int32_t *restrict codes)
{
	for (unsigned i = 0; i < 16; i++) {
		codes[i] = bytes[i] & 15;
		codes[i + 16] = bytes[i] >> 4;
	}
	for (unsigned i = 0; i < 32; i++)
		codes[i] |= (int32_t)(high >> i & 1) << 4;
}

TMT_INLINE void centred_32(float scale, IN bytes, uint32_t high, int32_t centre, OUT out)
{
	int32_t codes[32];
	unpack_32(bytes, high, codes);
	for (unsigned i = 0; i < 32; i++)
		out[i] = scale * (float)(codes[i] - centre);
}

TMT_INLINE void shifted_32(IN block, IN bytes, uint32_t high, OUT out)
{
	int32_t codes[32];
	float scale = half_at(block), least = half_at(block + 2);
	unpack_32(bytes, high, codes);
	for (unsigned i = 0; i < 32; i++)
		out[i] = scale * (float)codes[i] + least;
}

TMT_INLINE void levels_32(float scale, IN bytes, const float *levels, OUT out)
{
	for (unsigned i = 0; i < 16; i++) {
		out[i] = scale * levels[bytes[i] & 15];
		out[i + 16] = scale * levels[bytes[i] >> 4];
	}
}

TMT_INLINE uint32_t word_at(IN bytes)
{
	return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 |
	       (uint32_t)bytes[3] << 24;
}

TMT_INLINE void q4_0(IN block, OUT out)
{
	centred_32(half_at(block), block + 2, 0, 8, out);
}

TMT_INLINE void q5_0(IN block, OUT out)
{
	centred_32(half_at(block), block + 6, word_at(block + 2), 16, out);
}

TMT_INLINE void q4_1(IN block, OUT out)
{
	shifted_32(block, block + 4, 0, out);
}

TMT_INLINE void q5_1(IN block, OUT out)
{
	shifted_32(block, block + 8, word_at(block + 4), out);
}

TMT_INLINE void q8_0(IN block, OUT out)
{
	float scale = half_at(block);
	for (unsigned i = 0; i < 32; i++)
		out[i] = (float)(int8_t)block[2 + i] * scale;
}

/* 64 bytes hold 256 codes of two bits: each 32 bytes give four runs of 32, from the low bits up.
 * This is code `i` of the 16 that make group `group`. */
TMT_INLINE int32_t two_bits(IN bytes, size_t group, size_t i)
{
	return bytes[group / 8 * 32 + group % 2 * 16 + i] >> (group / 2 % 4 * 2) & 3;
}

TMT_INLINE void q2_k(IN block, OUT out)
{
	float scale = half_at(block + 80), least = half_at(block + 82);
	for (size_t group = 0; group < 16; group++, out += 16) {
		float step = scale * (float)(block[group] & 15),
		      drop = least * (float)(block[group] >> 4);
		for (size_t i = 0; i < 16; i++)
			out[i] = step * (float)two_bits(block + 16, group, i) - drop;
	}
}

TMT_INLINE void q3_k(IN block, OUT out)
{
	float scale = half_at(block + 108);
	for (size_t group = 0; group < 16; group++, out += 16) {
		int low = block[96 + group % 8] >> (group / 8 * 4) & 15;
		int high = block[104 + group % 4] >> (group / 4 * 2) & 3;
		float step = scale * (float)((low | high << 4) - 32);
		for (size_t i = 0; i < 16; i++) {
			int32_t third = block[group % 2 * 16 + i] >> (group / 2) & 1;
			out[i] = step * (float)(two_bits(block + 32, group, i) + 4 * third - 4);
		}
	}
}

/* Q4_K and Q5_K have eight groups, whose scales and minimums take 6 bits each of 12 bytes. */
TMT_INLINE void groups_of_32(IN block, IN fifths, IN nibbles, OUT out)
{
	float scale = half_at(block), least = half_at(block + 2);
	for (size_t group = 0; group < 8; group++, out += 32) {
		const uint8_t *packed = block + 4 + group % 4;
		int factor = group < 4 ? packed[0] & 63 : (packed[8] & 15) | packed[0] >> 6 << 4;
		int minimum = group < 4 ? packed[4] & 63 : packed[8] >> 4 | packed[4] >> 6 << 4;
		float step = scale * (float)factor, drop = least * (float)minimum;
		for (size_t i = 0; i < 32; i++) {
			int32_t code = nibbles[group / 2 * 32 + i] >> (group % 2 * 4) & 15;
			out[i] = step * (float)(code | (fifths ? fifths[i] >> group & 1 : 0) << 4) -
				 drop;
		}
	}
}

TMT_INLINE void q4_k(IN block, OUT out)
{
	groups_of_32(block, NULL, block + 16, out);
}

TMT_INLINE void q5_k(IN block, OUT out)
{
	groups_of_32(block, block + 16, block + 48, out);
}

TMT_INLINE void q6_k(IN block, OUT out)
{
	float scale = half_at(block + 208);
	for (size_t group = 0; group < 16; group++, out += 16) {
		float step = scale * (float)(int8_t)block[192 + group];
		for (size_t i = 0; i < 16; i++) {
			int32_t low =
				block[group / 8 * 64 + group % 4 * 16 + i] >> (group / 4 % 2 * 4) &
				15;
			out[i] = step * (float)((low | two_bits(block + 128, group, i) << 4) - 32);
		}
	}
}

static const float nonlinear_levels[16] = { -127, -104, -83, -65, -49, -35, -22, -10,
					    1,	  13,	25,  38,  53,  69,  89,	 113 };

TMT_INLINE void iq4_nl(IN block, OUT out)
{
	levels_32(half_at(block), block + 2, nonlinear_levels, out);
}

TMT_INLINE void iq4_xs(IN block, OUT out)
{
	for (size_t group = 0; group < 8; group++) {
		int low = block[4 + group / 2] >> (group % 2 * 4) & 15;
		int high = block[2 + group / 4] >> (group % 4 * 2) & 3;
		levels_32(half_at(block) * (float)((low | high << 4) - 32), block + 8 + 16 * group,
			  nonlinear_levels, out + 32 * group);
	}
}

/* A byte is a fraction whose first digits in base 3 are the codes. */
TMT_INLINE void ternary(float scale, IN bytes, size_t count, size_t digits, OUT out)
{
	for (size_t digit = 0, power = 1; digit < digits; digit++, power *= 3)
		for (size_t i = 0; i < count; i++)
			out[digit * count + i] =
				scale *
				(float)(((uint8_t)(bytes[i] * (unsigned)power) * 3 >> 8) - 1);
}

TMT_INLINE void tq1_0(IN block, OUT out)
{
	float scale = half_at(block + 52);
	ternary(scale, block, 32, 5, out);
	ternary(scale, block + 32, 16, 5, out + 160);
	ternary(scale, block + 48, 4, 4, out + 240);
}

TMT_INLINE void tq2_0(IN block, OUT out)
{
	float scale = half_at(block + 64);
	for (size_t group = 0; group < 16; group++, out += 16)
		for (size_t i = 0; i < 16; i++)
			out[i] = scale * (float)(two_bits(block, group, i) - 1);
}

/* The levels are doubled and the scale halved, so ggml has no -0, and exponent 255 is no NaN. */
TMT_INLINE void mxfp4(IN block, OUT out)
{
	static const float levels[16] = { 0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12 };
	uint32_t exponent = block[0];
	levels_32(tmt_float_of_bits(exponent < 2 ? 1U << (21 + exponent) : (exponent - 1) << 23),
		  block + 1, levels, out);
}

/* Name, elements, bytes. */
#define KINDS(X)                                                                                   \
	X(q4_0, 32, 18)                                                                            \
	X(q4_1, 32, 20)                                                                            \
	X(q5_0, 32, 22)                                                                            \
	X(q5_1, 32, 24)                                                                            \
	X(q8_0, 32, 34)                                                                            \
	X(q2_k, 256, 84)                                                                           \
	X(q3_k, 256, 110)                                                                          \
	X(q4_k, 256, 144)                                                                          \
	X(q5_k, 256, 176)                                                                          \
	X(q6_k, 256, 210)                                                                          \
	X(iq4_nl, 32, 18)                                                                          \
	X(iq4_xs, 256, 136)                                                                        \
	X(tq1_0, 256, 54)                                                                          \
	X(tq2_0, 256, 66)                                                                          \
	X(mxfp4, 32, 17)

#define LOOP(name, elements, bytes)                                                                \
	TMT_VECTORIZED static void all_##name(IN blocks, size_t count, OUT out)                    \
	{                                                                                          \
		for (size_t i = 0; i < count; i++)                                                 \
			name(blocks + i * (bytes), out + i * (elements));                          \
	}
KINDS(LOOP)

#define ROW(name, elements, bytes) { "gguf." #name, elements, bytes, all_##name },
static const struct kind {
	const char *layout;
	size_t elements, bytes;
	void (*dequantize)(IN blocks, size_t count, OUT out);
} kinds[] = { KINDS(ROW) };

static const struct kind *find_kind(struct tmt_span layout)
{
	TMT_FOR_ARRAY(kind, kinds)
		if (tmt_span_is(layout, kind->layout))
			return kind;
	return NULL;
}

bool tmt_ggml_can_dequantize(struct tmt_span layout)
{
	return find_kind(layout);
}

struct ggml {
	struct tmt_values values;
	const struct kind *kind;
	struct tmt_stream *blocks;
};

static int ggml_compute(struct tmt_values *values, uint64_t first, size_t count, void *out,
			struct tmt_error *err)
{
	const struct ggml *ggml = (struct ggml *)values;
	const struct kind *kind = ggml->kind;
	size_t blocks = count / kind->elements;
	TMT_AUTOFREE uint8_t *stored = malloc(blocks * kind->bytes);
	if (!stored)
		return tmt_fail_memory(err);
	TMT_TRY(tmt_stream_read(ggml->blocks, stored, blocks * kind->bytes,
				first / kind->elements * kind->bytes, err));
	kind->dequantize(stored, blocks, out);
	return 0;
}

int tmt_ggml_open(struct tmt_stream *blocks, struct tmt_span layout, struct tmt_values_spec spec,
		  struct tmt_stream **out, struct tmt_error *err)
{
	const struct kind *kind = find_kind(layout);
	assert(spec.count % kind->elements == 0 &&
	       blocks->size == spec.count / kind->elements * kind->bytes);
	struct ggml *ggml = tmt_values_new(sizeof(*ggml), ggml_compute, blocks, spec, false);
	if (!ggml)
		return tmt_fail_memory(err);
	ggml->kind = kind;
	ggml->blocks = blocks;
	*out = &ggml->values.stream;
	return 0;
}
