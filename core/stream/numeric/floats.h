/* Conversions between floats of different widths, without branches so that they vectorize. They
 * round to nearest even, and treat NaN as NumPy and ml_dtypes do, which the processor's own
 * instructions would not. */
#pragma once

#include "base/util.h"

/* TMT_VECTORIZED marks a function whose loops the compiler should vectorize, once for each of the
 * instruction sets that may be found at run time. What it calls in those loops must be TMT_INLINE.
 * No multiplication is fused with an addition, so results are the same on every processor.
 * ThreadSanitizer is not running yet when the loader chooses among the versions. */
#if defined(__clang__) || defined(__SANITIZE_THREAD__)
#define TMT_VECTORIZED
#elif defined(__x86_64__) && defined(__GLIBC__)
#define TMT_VECTORIZED                                                                             \
	__attribute__((target_clones("avx2", "default"), optimize("O3", "fp-contract=off")))
#else
#define TMT_VECTORIZED __attribute__((optimize("O3", "fp-contract=off")))
#endif

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
	       "computed numbers are served as they are");

TMT_INLINE float tmt_float_of_bits(uint32_t bits)
{
	return (union {
		       uint32_t bits;
		       float value;
	       }){ bits }
		.value;
}

TMT_INLINE uint32_t tmt_bits_of_float(float value)
{
	return (union {
		       float value;
		       uint32_t bits;
	       }){ value }
		.bits;
}

TMT_INLINE uint32_t tmt_choose(bool condition, uint32_t if_so, uint32_t if_not)
{
	return (if_so & -(uint32_t)condition) | (if_not & ~-(uint32_t)condition);
}

TMT_INLINE float tmt_float_of_f16(uint32_t half)
{
	uint32_t size = half & 0x7fff, moved = size << 13;
	uint32_t normal = moved + tmt_choose(size >= 0x7c00, 224U << 23, 112U << 23);
	uint32_t subnormal = tmt_bits_of_float((float)(int32_t)size * 0x1p-24F);
	return tmt_float_of_bits(tmt_choose(size < 0x400, subnormal, normal) | (half & 0x8000)
										       << 16);
}

TMT_INLINE uint16_t tmt_f16_of_float(float value)
{
	uint32_t bits = tmt_bits_of_float(value), size = bits & 0x7fffffff;
	uint32_t normal = (size - (112U << 23) + 0xfff + (size >> 13 & 1)) >> 13;
	/* Beside 0.5, a float's last bit is worth as much as a subnormal half's. */
	uint32_t subnormal = tmt_bits_of_float(tmt_float_of_bits(size) + 0.5F) & 0x7ff;
	uint32_t payload = size >> 13 & 0x3ff;
	uint32_t special = 0x7c00 | tmt_choose(size > 0x7f800000, payload + (payload == 0), 0);
	uint32_t finite = tmt_choose(size < 113U << 23, subnormal, normal);
	return (uint16_t)(tmt_choose(size >= 143U << 23, special, finite) | (bits >> 16 & 0x8000));
}

TMT_INLINE uint16_t tmt_bf16_of_float(float value)
{
	uint32_t bits = tmt_bits_of_float(value);
	uint32_t rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
	return (uint16_t)tmt_choose((bits & 0x7fffffff) > 0x7f800000,
				    0x7fc0 | (bits >> 16 & 0x8000), rounded);
}
