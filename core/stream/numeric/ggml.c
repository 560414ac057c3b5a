/* Dequantizes ggml's blocks. Every product and sum is that of the gguf package, in its order, so
 * that the results are the same bit for bit. */
#include "stream/numeric/floats.h"
#include "stream/numeric/ggml_grids.h"
#include "stream/numeric/values.h"

#define IN const uint8_t *restrict
#define OUT float *restrict

/* GCC would unroll a short loop before it tries to vectorize it, and then fail to. */
#define KEEP_LOOP _Pragma("GCC unroll 1")
/* For the loop over a block's eight runs of 32, so that their shifts are constants. */
#define UNROLL_RUNS _Pragma("GCC unroll 8")

TMT_INLINE uint32_t nibble_at(IN bytes, size_t index)
{
	return bytes[index / 2] >> (index % 2 * 4) & 15;
}

TMT_INLINE uint32_t short_at(IN bytes)
{
	return bytes[0] | (uint32_t)bytes[1] << 8;
}

TMT_INLINE float half_at(IN bytes)
{
	return tmt_float_of_f16(short_at(bytes));
}

/* Of 16 bytes, the low nibbles come first. `high` has each code's fifth bit. This is code `i` of
 * one half. */
TMT_INLINE int32_t code_of_32(IN bytes, uint32_t high, unsigned half, size_t i)
{
	static const uint16_t bits[16] = { 1,	2,   4,	   8,	 16,   32,   64,    128,
					   256, 512, 1024, 2048, 4096, 8192, 16384, 32768 };
	return (bytes[i] >> 4 * half & 15) | ((uint16_t)(high >> 16 * half) & bits[i] ? 16 : 0);
}

TMT_INLINE void centred_32(float scale, IN bytes, uint32_t high, int32_t centre, OUT out)
{
	KEEP_LOOP
	for (size_t i = 0; i < 16; i++) {
		out[i] = scale * (float)(code_of_32(bytes, high, 0, i) - centre);
		out[i + 16] = scale * (float)(code_of_32(bytes, high, 1, i) - centre);
	}
}

TMT_INLINE void shifted_32(IN block, IN bytes, uint32_t high, OUT out)
{
	float scale = half_at(block), least = half_at(block + 2);
	KEEP_LOOP
	for (size_t i = 0; i < 16; i++) {
		out[i] = scale * (float)code_of_32(bytes, high, 0, i) + least;
		out[i + 16] = scale * (float)code_of_32(bytes, high, 1, i) + least;
	}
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
 * This is code `i` of a run. */
TMT_INLINE uint8_t two_bits(IN bytes, size_t run, size_t i)
{
	return bytes[run / 4 * 32 + i] >> (run % 4 * 2) & 3;
}

/* A run is two groups of 16 with a factor each. Only a loop over 32 bytes fills AVX2's registers.
 */
TMT_INLINE float of_group(float first, float second, int32_t i)
{
	return tmt_float_of_bits(
		tmt_choose(i < 16, tmt_bits_of_float(first), tmt_bits_of_float(second)));
}

TMT_INLINE void q2_k(IN block, OUT out)
{
	float scale = half_at(block + 80), least = half_at(block + 82);
	UNROLL_RUNS
	for (size_t run = 0; run < 8; run++, out += 32) {
		float steps[2], drops[2];
		for (size_t half = 0; half < 2; half++) {
			steps[half] = scale * (float)(block[2 * run + half] & 15);
			drops[half] = least * (float)(block[2 * run + half] >> 4);
		}
		for (int32_t i = 0; i < 32; i++)
			out[i] = of_group(steps[0], steps[1], i) *
					 (float)two_bits(block + 16, run, i) -
				 of_group(drops[0], drops[1], i);
	}
}

TMT_INLINE float q3_k_factor(IN block, size_t group)
{
	int low = block[96 + group % 8] >> (group / 8 * 4) & 15;
	int high = block[104 + group % 4] >> (group / 4 * 2) & 3;
	return (float)((low | high << 4) - 32);
}

TMT_INLINE void q3_k(IN block, OUT out)
{
	float scale = half_at(block + 108);
	UNROLL_RUNS
	for (size_t run = 0; run < 8; run++, out += 32) {
		float first = scale * q3_k_factor(block, 2 * run);
		float second = scale * q3_k_factor(block, 2 * run + 1);
		for (int32_t i = 0; i < 32; i++) {
			int8_t code = (int8_t)(two_bits(block + 32, run, i) -
					       (block[i] & 1 << run ? 0 : 4));
			out[i] = of_group(first, second, i) * (float)code;
		}
	}
}

/* Q4_K and Q5_K have eight groups, whose scales and minimums take 6 bits each of 12 bytes. */
TMT_INLINE void groups_of_32(IN block, IN fifths, IN nibbles, OUT out)
{
	float scale = half_at(block), least = half_at(block + 2);
	UNROLL_RUNS
	for (size_t group = 0; group < 8; group++, out += 32) {
		const uint8_t *packed = block + 4 + group % 4;
		int factor = group < 4 ? packed[0] & 63 : (packed[8] & 15) | packed[0] >> 6 << 4;
		int minimum = group < 4 ? packed[4] & 63 : packed[8] >> 4 | packed[4] >> 6 << 4;
		float step = scale * (float)factor, drop = least * (float)minimum;
		KEEP_LOOP
		for (size_t i = 0; i < 32; i++) {
			uint8_t code = nibbles[group / 2 * 32 + i] >> (group % 2 * 4) & 15;
			code |= fifths && fifths[i] & 1 << group ? 16 : 0;
			out[i] = step * (float)code - drop;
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
	UNROLL_RUNS
	for (size_t run = 0; run < 8; run++, out += 32) {
		float first = scale * (float)(int8_t)block[192 + 2 * run];
		float second = scale * (float)(int8_t)block[193 + 2 * run];
		const uint8_t *nibbles = block + run / 4 * 64 + run % 2 * 32;
		for (int32_t i = 0; i < 32; i++) {
			uint8_t low = nibbles[i] >> (run / 2 % 2 * 4) & 15;
			int8_t code = (int8_t)((low | two_bits(block + 128, run, i) << 4) - 32);
			out[i] = of_group(first, second, i) * (float)code;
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
	UNROLL_RUNS
	for (size_t run = 0; run < 8; run++, out += 32)
		for (size_t i = 0; i < 32; i++)
			out[i] = scale * (float)(two_bits(block, run, i) - 1);
}

/* E2M1's levels, doubled, for a scale that is halved. So ggml has no -0. */
static const float fp4_levels[16] = { 0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12 };

/* Exponent 255 is no NaN here. */
TMT_INLINE void mxfp4(IN block, OUT out)
{
	uint32_t exponent = block[0];
	levels_32(tmt_float_of_bits(exponent < 2 ? 1U << (21 + exponent) : (exponent - 1) << 23),
		  block + 1, fp4_levels, out);
}

/* Each scale is an E4M3 without a sign. The code 0x7f, which would be NaN, stands for 0. */
TMT_INLINE void nvfp4(IN block, OUT out)
{
	for (size_t group = 0; group < 4; group++, out += 16) {
		uint32_t code = block[group] == 0x7f ? 0 : block[group] & 0x7f;
		float scale = code < 8 ? (float)code * 0x1p-10F :
					 tmt_float_of_bits((code << 20) + (119U << 23));
		for (size_t i = 0; i < 8; i++) {
			out[i] = scale * fp4_levels[block[4 + 8 * group + i] & 15];
			out[i + 8] = scale * fp4_levels[block[4 + 8 * group + i] >> 4];
		}
	}
}

/* IQ1, IQ2 and IQ3 store each run of 8 values as the index of a point in a grid, or for IQ3 of two
 * points. IQ2 and IQ3 add a sign for each value. */

static const int32_t lanes[8] = { 0, 1, 2, 3, 4, 5, 6, 7 };

TMT_INLINE int32_t with_sign(int32_t level, uint32_t signs, size_t i)
{
	int32_t mask = -((int32_t)signs >> lanes[i] & 1);
	return (level ^ mask) - mask;
}

/* The eighth sign makes the number of negative values even. */
TMT_INLINE uint32_t even_signs(uint32_t seven)
{
	return (seven & 127) | (uint32_t)__builtin_parity(seven & 127) << 7;
}

TMT_INLINE void iq1_run(float step, uint32_t index, bool is_lowered, OUT out)
{
	int32_t point = iq1_s_grid[index];
	float least = -0.875F - 0.25F * (float)is_lowered;
	KEEP_LOOP
	for (size_t i = 0; i < 8; i++)
		out[i] = step * ((float)(point >> 2 * lanes[i] & 3) + least);
}

TMT_INLINE void iq1_s(IN block, OUT out)
{
	float scale = half_at(block);
	for (size_t group = 0; group < 8; group++) {
		uint32_t high = short_at(block + 34 + 2 * group);
		float step = scale * (float)(2 * (high >> 12 & 7) + 1);
		for (size_t run = 0; run < 4; run++, out += 8)
			iq1_run(step, block[2 + 4 * group + run] | (high >> 3 * run & 7) << 8,
				high >> 15, out);
	}
}

/* The scale is spread over the top nibbles of the four words that hold the groups' factors. */
TMT_INLINE void iq1_m(IN block, OUT out)
{
	float scale =
		tmt_float_of_f16((uint32_t)(block[49] >> 4 | (block[51] & 0xf0) |
					    (block[53] & 0xf0) << 4 | (block[55] & 0xf0) << 8));
	for (size_t group = 0; group < 16; group++) {
		uint32_t factor = short_at(block + 48 + group / 4 * 2) >> (group % 4 * 3) & 7;
		for (size_t run = 0; run < 2; run++, out += 8) {
			uint32_t high = block[32 + group] >> 4 * run;
			iq1_run(scale * (float)(2 * factor + 1),
				block[2 * group + run] | (high & 7) << 8, high & 8, out);
		}
	}
}

/* The levels are 8, 25 and 43. */
TMT_INLINE void iq2_run(float scale, uint32_t factor, int32_t point, uint32_t signs, OUT out)
{
	float step = scale * (0.5F + (float)factor) * 0.25F;
	KEEP_LOOP
	for (size_t i = 0; i < 8; i++) {
		int32_t rank = point >> 2 * lanes[i] & 3;
		out[i] = step * (float)with_sign(8 + 17 * rank + (rank >> 1), signs, i);
	}
}

TMT_INLINE void iq2_xxs(IN block, OUT out)
{
	float scale = half_at(block);
	for (size_t group = 0; group < 8; group++) {
		uint32_t word = word_at(block + 6 + 8 * group);
		for (size_t run = 0; run < 4; run++, out += 8)
			iq2_run(scale, word >> 28, iq2_xxs_grid[block[2 + 8 * group + run]],
				even_signs(word >> 7 * run), out);
	}
}

TMT_INLINE void iq2_xs(IN block, OUT out)
{
	float scale = half_at(block);
	for (size_t run = 0; run < 32; run++, out += 8) {
		uint32_t code = short_at(block + 2 + 2 * run);
		iq2_run(scale, nibble_at(block + 66, run / 2), iq2_xs_grid[code & 511],
			even_signs(code >> 9), out);
	}
}

TMT_INLINE void iq2_s(IN block, OUT out)
{
	float scale = half_at(block);
	for (size_t run = 0; run < 32; run++, out += 8) {
		uint32_t high = block[66 + run / 4] >> (run % 4 * 2) & 3;
		iq2_run(scale, nibble_at(block + 74, run / 2),
			iq2_s_grid[block[2 + run] | high << 8], block[34 + run], out);
	}
}

TMT_INLINE int32_t iq3_rank(uint32_t first, uint32_t second, size_t i)
{
	return (int32_t)(first | second << 16) >> 4 * lanes[i] & 7;
}

/* The levels are 4, 12 and so on up to 52, and then 62. */
TMT_INLINE void iq3_xxs(IN block, OUT out)
{
	float scale = half_at(block);
	for (size_t run = 0; run < 32; run++, out += 8) {
		uint32_t word = word_at(block + 66 + run / 4 * 4);
		uint32_t signs = even_signs(word >> (run % 4 * 7));
		uint32_t first = iq3_xxs_grid[block[2 + 2 * run]];
		uint32_t second = iq3_xxs_grid[block[3 + 2 * run]];
		float step = scale * (0.5F + (float)(word >> 28)) * 0.5F;
		KEEP_LOOP
		for (size_t i = 0; i < 8; i++) {
			int32_t rank = iq3_rank(first, second, i);
			out[i] = step * (float)with_sign(4 + 8 * rank + 2 * (rank == 7), signs, i);
		}
	}
}

TMT_INLINE void iq3_s(IN block, OUT out)
{
	float scale = half_at(block);
	for (size_t run = 0; run < 32; run++, out += 8) {
		uint32_t high = block[66 + run / 4] >> (run % 4 * 2), signs = block[74 + run];
		uint32_t first = iq3_s_grid[block[2 + 2 * run] | (high & 1) << 8];
		uint32_t second = iq3_s_grid[block[3 + 2 * run] | (high & 2) << 7];
		float step = scale * (float)(1 + 2 * nibble_at(block + 106, run / 4));
		KEEP_LOOP
		for (size_t i = 0; i < 8; i++)
			out[i] = step *
				 (float)with_sign(1 + 2 * iq3_rank(first, second, i), signs, i);
	}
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
	X(iq1_s, 256, 50)                                                                          \
	X(iq1_m, 256, 56)                                                                          \
	X(iq2_xxs, 256, 66)                                                                        \
	X(iq2_xs, 256, 74)                                                                         \
	X(iq2_s, 256, 82)                                                                          \
	X(iq3_xxs, 256, 98)                                                                        \
	X(iq3_s, 256, 110)                                                                         \
	X(mxfp4, 32, 17)                                                                           \
	X(nvfp4, 64, 36)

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
