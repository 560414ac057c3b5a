#include "stream/codec/plane_order.h"

/* With a constant width, the loops over planes unroll and their arrays become registers. */
#define WITH_CONSTANT_WIDTH(function, order, ...)                                                  \
	((order).width == 2 ? function(2, (order).rotates, __VA_ARGS__) :                          \
	 (order).width == 4 ? function(4, (order).rotates, __VA_ARGS__) :                          \
			      function(8, (order).rotates, __VA_ARGS__))
#define UNROLLED _Pragma("GCC unroll 8")

/* The portable loops, for the elements from `at` on. */

TMT_INLINE void split_bytes(unsigned width, bool rotates, const uint8_t *elements, size_t at,
			    size_t count, uint8_t *const *planes)
{
	for (; at < count; at++) {
		const uint8_t *element = elements + at * width;
		unsigned top = element[width - 1] << 8 | element[width - 2];
		top = rotates ? top << 1 | top >> 15 : top;
		for (unsigned plane = 0; plane < width - 2; plane++)
			planes[plane][at] = element[plane];
		planes[width - 2][at] = (uint8_t)top;
		planes[width - 1][at] = (uint8_t)(top >> 8);
	}
}

TMT_INLINE void join_bytes(unsigned width, bool rotates, const uint8_t *const *planes, size_t at,
			   size_t count, uint8_t *elements)
{
	for (; at < count; at++) {
		uint8_t *element = elements + at * width;
		unsigned top = planes[width - 1][at] << 8 | planes[width - 2][at];
		top = rotates ? top >> 1 | top << 15 : top;
		for (unsigned plane = 0; plane < width - 2; plane++)
			element[plane] = planes[plane][at];
		element[width - 2] = (uint8_t)top;
		element[width - 1] = (uint8_t)(top >> 8);
	}
}

#ifdef __x86_64__

#include <immintrin.h>

#define AVX2 __attribute__((target("avx2")))
#define HAS_VECTORS __builtin_cpu_supports("avx2")

typedef uint8_t vector __attribute__((vector_size(32)));

/* Moves the even bytes of `width` vectors into the first half of them, and the odd ones into the
 * second. Doing so once for each halving of the width leaves a plane in each vector. */
AVX2 TMT_INLINE void unzip(unsigned width, vector *vectors)
{
	const __m256i low_bytes = _mm256_set1_epi16(0xff);
	vector out[TMT_MAX_PLANES];
	UNROLLED
	for (unsigned i = 0; i < width / 2; i++) {
		__m256i a = (__m256i)vectors[2 * i], b = (__m256i)vectors[2 * i + 1];
		__m256i even = _mm256_packus_epi16(a & low_bytes, b & low_bytes);
		__m256i odd = _mm256_packus_epi16(_mm256_srli_epi16(a, 8), _mm256_srli_epi16(b, 8));
		out[i] = (vector)_mm256_permute4x64_epi64(even, 0xd8);
		out[i + width / 2] = (vector)_mm256_permute4x64_epi64(odd, 0xd8);
	}
	UNROLLED
	for (unsigned i = 0; i < width; i++)
		vectors[i] = out[i];
}

AVX2 TMT_INLINE void zip(unsigned width, vector *vectors)
{
	vector out[TMT_MAX_PLANES];
	UNROLLED
	for (unsigned i = 0; i < width / 2; i++) {
		__m256i even = (__m256i)vectors[i], odd = (__m256i)vectors[i + width / 2];
		__m256i a = _mm256_unpacklo_epi8(even, odd), b = _mm256_unpackhi_epi8(even, odd);
		out[2 * i] = (vector)_mm256_permute2x128_si256(a, b, 0x20);
		out[2 * i + 1] = (vector)_mm256_permute2x128_si256(a, b, 0x31);
	}
	UNROLLED
	for (unsigned i = 0; i < width; i++)
		vectors[i] = out[i];
}

AVX2 TMT_INLINE size_t split_vectors_of(unsigned width, bool rotates, const uint8_t *elements,
					size_t count, uint8_t *const *planes)
{
	size_t at = 0;
	for (; count - at >= sizeof(vector); at += sizeof(vector)) {
		vector vectors[TMT_MAX_PLANES];
		UNROLLED
		for (unsigned i = 0; i < width; i++)
			vectors[i] = (vector)_mm256_loadu_si256(
				(const void *)(elements + at * width + i * sizeof(vector)));
		UNROLLED
		for (unsigned left = width; left > 1; left /= 2)
			unzip(width, vectors);
		if (rotates) {
			vector low = vectors[width - 2], high = vectors[width - 1];
			vectors[width - 2] = low << 1 | high >> 7;
			vectors[width - 1] = high << 1 | low >> 7;
		}
		UNROLLED
		for (unsigned i = 0; i < width; i++)
			_mm256_storeu_si256((void *)(planes[i] + at), (__m256i)vectors[i]);
	}
	return at;
}

AVX2 TMT_INLINE size_t join_vectors_of(unsigned width, bool rotates, const uint8_t *const *planes,
				       size_t count, uint8_t *elements)
{
	size_t at = 0;
	for (; count - at >= sizeof(vector); at += sizeof(vector)) {
		vector vectors[TMT_MAX_PLANES];
		UNROLLED
		for (unsigned i = 0; i < width; i++)
			vectors[i] = (vector)_mm256_loadu_si256((const void *)(planes[i] + at));
		if (rotates) {
			vector low = vectors[width - 2], high = vectors[width - 1];
			vectors[width - 2] = low >> 1 | high << 7;
			vectors[width - 1] = high >> 1 | low << 7;
		}
		UNROLLED
		for (unsigned left = width; left > 1; left /= 2)
			zip(width, vectors);
		UNROLLED
		for (unsigned i = 0; i < width; i++)
			_mm256_storeu_si256((void *)(elements + at * width + i * sizeof(vector)),
					    (__m256i)vectors[i]);
	}
	return at;
}

/* The vector loops. They return how many elements they have done, and leave the rest. */

AVX2 static size_t split_vectors(struct tmt_plane_order order, const uint8_t *elements,
				 size_t count, uint8_t *const *planes)
{
	return WITH_CONSTANT_WIDTH(split_vectors_of, order, elements, count, planes);
}

AVX2 static size_t join_vectors(struct tmt_plane_order order, const uint8_t *const *planes,
				size_t count, uint8_t *elements)
{
	return WITH_CONSTANT_WIDTH(join_vectors_of, order, planes, count, elements);
}

#endif

void tmt_planes_split(struct tmt_plane_order order, const uint8_t *elements, size_t count,
		      uint8_t *const *planes)
{
	size_t done = 0;
	if (order.width == 1) {
		memcpy(planes[0], elements, count);
		return;
	}
#ifdef HAS_VECTORS
	if (HAS_VECTORS)
		done = split_vectors(order, elements, count, planes);
#endif
	WITH_CONSTANT_WIDTH(split_bytes, order, elements, done, count, planes);
}

void tmt_planes_join(struct tmt_plane_order order, const uint8_t *const *planes, size_t count,
		     uint8_t *elements)
{
	size_t done = 0;
	if (order.width == 1) {
		memcpy(elements, planes[0], count);
		return;
	}
#ifdef HAS_VECTORS
	if (HAS_VECTORS)
		done = join_vectors(order, planes, count, elements);
#endif
	WITH_CONSTANT_WIDTH(join_bytes, order, planes, done, count, elements);
}
