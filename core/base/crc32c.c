#include "base/crc32c.h"

static uint32_t table[256];

static void fill_table(void)
{
	for (uint32_t byte = 0; byte < TMT_COUNT(table); byte++) {
		uint32_t crc = byte;
		for (int bit = 0; bit < 8; bit++)
			crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
		table[byte] = crc;
	}
}

#ifdef __x86_64__
__attribute__((target("sse4.2"))) static uint32_t add_words(uint32_t crc, const uint8_t *bytes,
							    size_t words)
{
	for (size_t i = 0; i < words; i++)
		crc = (uint32_t)__builtin_ia32_crc32di(crc, tmt_load_le64(bytes + 8 * i));
	return crc;
}
#endif

uint32_t tmt_crc32c(uint32_t crc, const void *bytes, size_t len)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, fill_table);

	const uint8_t *input = bytes;
	size_t done = 0;
	crc = ~crc;
#ifdef __x86_64__
	if (__builtin_cpu_supports("sse4.2")) {
		crc = add_words(crc, input, len / 8);
		done = len / 8 * 8;
	}
#endif
	for (; done < len; done++)
		crc = crc >> 8 ^ table[(crc ^ input[done]) & 0xff];
	return ~crc;
}
