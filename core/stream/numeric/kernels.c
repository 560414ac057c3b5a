#include "stream/numeric/kernels.h"

#include "stream/numeric/floats.h"

static void look_up_stream(struct tmt_fields fields, const uint8_t *bytes, size_t first,
			   size_t count, float *out)
{
	unsigned mask = (1U << fields.bits) - 1;
	for (size_t i = 0; i < count; i++) {
		size_t bit = ((first + i) ^ fields.is_high_nibble_first) * fields.bits;
		out[i] = fields.table[tmt_load_le32(bytes + bit / 8) >> bit % 8 & mask];
	}
}

static void look_up_bytes(const float *table, const uint8_t *bytes, size_t count, float *out)
{
	for (size_t i = 0; i < count; i++)
		out[i] = table[bytes[i]];
}

static void look_up_words(struct tmt_fields fields, const uint8_t *words, unsigned shift,
			  size_t count, float *out)
{
	unsigned mask = (1U << fields.bits) - 1;
	for (size_t i = 0; i < count; i++)
		out[i] = fields.table[tmt_load_le32(words + 4 * i) >> shift & mask];
}

static void scale_run(float *values, size_t count, float scale, float zero)
{
	for (size_t i = 0; i < count; i++)
		values[i] = (values[i] - zero) * scale;
}

TMT_INLINE void for_runs(float *values, size_t count, struct tmt_scale_runs runs,
			 __typeof__(scale_run) *scale)
{
	for (size_t run = 0; count > 0; run++, runs.skipped = 0) {
		size_t len = tmt_min(runs.length - runs.skipped, count);
		scale(values, len, runs.scales[run], runs.zeros ? runs.zeros[run] : 0);
		values += len;
		count -= len;
	}
}

static void scale_runs(float *values, size_t count, struct tmt_scale_runs runs)
{
	for_runs(values, count, runs, scale_run);
}

static void scale_each(float *values, size_t count, const float *scales, const float *zeros,
		       const uint32_t *groups)
{
	for (size_t i = 0; i < count; i++) {
		size_t at = groups ? groups[i] : i;
		values[i] = (values[i] - (zeros ? zeros[at] : 0)) * scales[at];
	}
}

TMT_INLINE void round_all(const float *restrict values, size_t count, char *restrict out,
			  bool to_bf16)
{
	for (size_t i = 0; i < count; i++) {
		uint16_t half =
			to_bf16 ? tmt_bf16_of_float(values[i]) : tmt_f16_of_float(values[i]);
		memcpy(out + 2 * i, &half, sizeof(half));
	}
}

TMT_VECTORIZED static void round_to_bf16(const float *values, size_t count, void *out)
{
	round_all(values, count, out, true);
}

TMT_VECTORIZED static void round_to_f16(const float *values, size_t count, void *out)
{
	round_all(values, count, out, false);
}

const struct tmt_kernels tmt_portable_kernels = {
	look_up_stream, look_up_bytes, look_up_words, scale_runs,
	scale_each,	round_to_bf16, round_to_f16,
};

#ifdef __x86_64__
#include <immintrin.h>

/* Each of these does the whole vectors, and leaves the ends to the portable loop. */
#define AVX2 __attribute__((target("avx2,f16c")))

/* Two permutations are much faster than a gather, but hold only 16 entries. */
AVX2 TMT_INLINE __m256 look_up_8(const float *table, bool is_small, __m256i codes)
{
	if (!is_small)
		return _mm256_i32gather_ps(table, codes, 4);
	return _mm256_blendv_ps(_mm256_permutevar8x32_ps(_mm256_loadu_ps(table), codes),
				_mm256_permutevar8x32_ps(_mm256_loadu_ps(table + 8), codes),
				_mm256_castsi256_ps(_mm256_slli_epi32(codes, 28)));
}

AVX2 static void look_up_stream_avx2(struct tmt_fields fields, const uint8_t *bytes, size_t first,
				     size_t count, float *restrict out)
{
	/* Eight fields fill `bits` bytes. If they overflow a word, each four get their own. */
	size_t i = tmt_min(-first % 8, count), bits = fields.bits;
	look_up_stream(fields, bytes, first, i, out);
	const uint8_t *next = bytes + (first + i) / 8 * bits;
	__m256i mask = _mm256_set1_epi32((1 << bits) - 1);
	__m256i places = fields.is_high_nibble_first ? _mm256_setr_epi32(1, 0, 3, 2, 5, 4, 7, 6) :
			 bits <= 4		     ? _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7) :
						       _mm256_setr_epi32(0, 1, 2, 3, 0, 1, 2, 3);
	__m256i shifts = _mm256_mullo_epi32(places, _mm256_set1_epi32((int)bits));
	for (; bits <= 4 && i + 8 <= count; i += 8, next += bits) {
		__m256i words = _mm256_set1_epi32((int)tmt_load_le32(next));
		__m256i codes = _mm256_and_si256(_mm256_srlv_epi32(words, shifts), mask);
		_mm256_storeu_ps(out + i, look_up_8(fields.table, true, codes));
	}
	for (; i + 8 <= count; i += 8, next += bits) {
		uint64_t both = tmt_load_le64(next);
		__m256i words = _mm256_setr_m128i(_mm_set1_epi32((int)both),
						  _mm_set1_epi32((int)(both >> 4 * bits)));
		__m256i codes = _mm256_and_si256(_mm256_srlv_epi32(words, shifts), mask);
		_mm256_storeu_ps(out + i, look_up_8(fields.table, false, codes));
	}
	_mm256_zeroupper();
	look_up_stream(fields, bytes, first + i, count - i, out + i);
}

/* With a zero put before its exponent, E4M3 is an f16 of a 256th of its value. */
AVX2 static void look_up_e4m3_avx2(const float *table, const uint8_t *bytes, size_t count,
				   float *out)
{
	size_t i = 0;
	for (; i + 16 <= count; i += 16) {
		__m128i codes = _mm_loadu_si128((const void *)(bytes + i));
		__m128i is_nan = _mm_cmpeq_epi8(_mm_add_epi8(codes, codes), _mm_set1_epi8(-2));
		if (_mm_movemask_epi8(is_nan)) {
			look_up_bytes(table, bytes + i, 16, out + i);
			continue;
		}
		__m256i halves =
			_mm256_andnot_si256(_mm256_set1_epi16(0x4000),
					    _mm256_slli_epi16(_mm256_cvtepi8_epi16(codes), 7));
		__m256 low = _mm256_cvtph_ps(_mm256_castsi256_si128(halves)),
		       high = _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1));
		_mm256_storeu_ps(out + i, _mm256_mul_ps(low, _mm256_set1_ps(256)));
		_mm256_storeu_ps(out + i + 8, _mm256_mul_ps(high, _mm256_set1_ps(256)));
	}
	_mm256_zeroupper();
	look_up_bytes(table, bytes + i, count - i, out + i);
}

AVX2 static void look_up_words_avx2(struct tmt_fields fields, const uint8_t *words, unsigned shift,
				    size_t count, float *restrict out)
{
	__m256i mask = _mm256_set1_epi32((1 << fields.bits) - 1),
		shifts = _mm256_set1_epi32((int)shift);
	size_t i = 0;
	for (; i + 8 <= count; i += 8) {
		__m256i loaded = _mm256_loadu_si256((const void *)(words + 4 * i));
		__m256i codes = _mm256_and_si256(_mm256_srlv_epi32(loaded, shifts), mask);
		_mm256_storeu_ps(out + i, look_up_8(fields.table, fields.bits <= 4, codes));
	}
	_mm256_zeroupper();
	look_up_words(fields, words + 4 * i, shift, count - i, out + i);
}

AVX2 TMT_INLINE void scale_8(float *values, __m256 scales, __m256 zeros)
{
	_mm256_storeu_ps(values,
			 _mm256_mul_ps(_mm256_sub_ps(_mm256_loadu_ps(values), zeros), scales));
}

AVX2 static inline void scale_run_avx2(float *values, size_t count, float scale, float zero)
{
	size_t i = 0;
	for (; i + 8 <= count; i += 8)
		scale_8(values + i, _mm256_set1_ps(scale), _mm256_set1_ps(zero));
	scale_run(values + i, count - i, scale, zero);
}

AVX2 static void scale_runs_avx2(float *values, size_t count, struct tmt_scale_runs runs)
{
	for_runs(values, count, runs, scale_run_avx2);
	_mm256_zeroupper();
}

AVX2 TMT_INLINE __m256 pick_8(const float *numbers, const uint32_t *groups, size_t i)
{
	if (!groups)
		return _mm256_loadu_ps(numbers + i);
	return _mm256_i32gather_ps(numbers, _mm256_loadu_si256((const void *)(groups + i)), 4);
}

AVX2 static void scale_each_avx2(float *values, size_t count, const float *scales,
				 const float *zeros, const uint32_t *groups)
{
	size_t i = 0;
	for (; i + 8 <= count; i += 8)
		scale_8(values + i, pick_8(scales, groups, i),
			zeros ? pick_8(zeros, groups, i) : _mm256_setzero_ps());
	_mm256_zeroupper();
	if (groups)
		scale_each(values + i, count - i, scales, zeros, groups + i);
	else
		scale_each(values + i, count - i, scales + i, zeros ? zeros + i : NULL, NULL);
}

AVX2 TMT_INLINE __m256i rounded_to_bf16(__m256 values)
{
	__m256i bits = _mm256_castps_si256(values);
	__m256i is_odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
	return _mm256_srli_epi32(
		_mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7fff)), is_odd), 16);
}

/* Only NaN needs the portable loop's care, and it is rare. */
AVX2 TMT_INLINE void round_all_avx2(const float *values, size_t count, char *out, bool to_bf16)
{
	size_t i = 0;
	for (; i + 16 <= count; i += 16) {
		__m256 low = _mm256_loadu_ps(values + i), high = _mm256_loadu_ps(values + i + 8);
		if (_mm256_movemask_ps(_mm256_cmp_ps(low, high, _CMP_UNORD_Q)))
			break;
		__m256i halves =
			to_bf16 ?
				_mm256_permute4x64_epi64(_mm256_packus_epi32(rounded_to_bf16(low),
									     rounded_to_bf16(high)),
							 _MM_SHUFFLE(3, 1, 2, 0)) :
				_mm256_setr_m128i(_mm256_cvtps_ph(low, _MM_FROUND_TO_NEAREST_INT),
						  _mm256_cvtps_ph(high, _MM_FROUND_TO_NEAREST_INT));
		_mm256_storeu_si256((void *)(out + 2 * i), halves);
	}
	_mm256_zeroupper();
	(to_bf16 ? round_to_bf16 : round_to_f16)(values + i, count - i, out + 2 * i);
}

AVX2 static void round_to_bf16_avx2(const float *values, size_t count, void *out)
{
	round_all_avx2(values, count, out, true);
}

AVX2 static void round_to_f16_avx2(const float *values, size_t count, void *out)
{
	round_all_avx2(values, count, out, false);
}

const struct tmt_kernels *tmt_best_kernels(void)
{
	static const struct tmt_kernels avx2 = {
		look_up_stream_avx2, look_up_e4m3_avx2,	 look_up_words_avx2, scale_runs_avx2,
		scale_each_avx2,     round_to_bf16_avx2, round_to_f16_avx2,
	};
	/* Every processor with AVX2 has F16C. */
	return __builtin_cpu_supports("avx2") ? &avx2 : &tmt_portable_kernels;
}
#else
const struct tmt_kernels *tmt_best_kernels(void)
{
	return &tmt_portable_kernels;
}
#endif
