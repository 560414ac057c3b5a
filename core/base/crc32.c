/* zlib's CRC-32 is slower than a read from the page cache. So long inputs are first folded, by
 * carry-less multiplication, into 128 bytes that have the same CRC, and zlib takes only those. */
#include "base/crc32.h"

#include <zlib.h>

#ifdef __x86_64__
#include <immintrin.h>

enum { LANES = 8, STRIDE = LANES * sizeof(__m128i) };

/* `len` is a positive multiple of STRIDE. */
__attribute__((target("pclmul"))) static uint32_t fold(uint32_t crc, const char *bytes, size_t len)
{
	/* x^(1024 - 32) and x^(1024 + 32) modulo the polynomial, bit-reversed in 33 bits. They move
	 * the two halves of a lane one stride on. */
	const __m128i factors = _mm_set_epi64x(0x14a7fe880, 0x1e88ef372);
	__m128i lanes[LANES];
	memcpy(lanes, bytes, STRIDE);
	lanes[0] ^= _mm_cvtsi32_si128((int)~crc);
	for (size_t at = STRIDE; at < len; at += STRIDE)
#pragma GCC unroll 8
		for (size_t i = 0; i < LANES; i++)
			lanes[i] = _mm_clmulepi64_si128(lanes[i], factors, 0x00) ^
				   _mm_clmulepi64_si128(lanes[i], factors, 0x11) ^
				   _mm_loadu_si128((const void *)(bytes + at + i * sizeof(*lanes)));
	return (uint32_t)crc32_z(UINT32_MAX, (const Bytef *)lanes, STRIDE);
}
#endif

uint32_t tmt_crc32(uint32_t crc, const void *bytes, size_t len)
{
	size_t folded = 0;
#ifdef __x86_64__
	if (len >= STRIDE && __builtin_cpu_supports("pclmul")) {
		folded = len - len % STRIDE;
		crc = fold(crc, bytes, folded);
	}
#endif
	return folded < len ? (uint32_t)crc32_z(crc, (const Bytef *)bytes + folded, len - folded) :
			      crc;
}
