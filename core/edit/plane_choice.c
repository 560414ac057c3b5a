#include "edit/plane_choice.h"

#include <math.h>

enum { SAMPLE_WORDS = 1024, WORD = TMT_MAX_PLANES, VALUES = 256 };

/* About what zstd's frame and its table of codes take. */
enum { BITS_PER_PLANE = 128, BITS_PER_VALUE = 3 };

/* How often each value occurs at each place in a word, as it is and with each pair rotated. */
struct sample {
	uint16_t seen[2][WORD][VALUES];
	size_t words;
};

static void take_sample(struct tmt_span bytes, struct sample *sample)
{
	size_t words = bytes.len / WORD;
	/* Odd, so that it does not fall in with the length of a row. */
	size_t step = words > SAMPLE_WORDS ? (words / SAMPLE_WORDS) | 1 : 1;
	for (size_t i = 0; i < words; i += step, sample->words++) {
		const uint8_t *word = (const uint8_t *)bytes.bytes + i * WORD;
		for (unsigned at = 0; at < WORD; at++) {
			sample->seen[false][at][word[at]]++;
			sample->seen[true][at][(uint8_t)(word[at] << 1 | word[at ^ 1] >> 7)]++;
		}
	}
}

/* The bits that one plane of `count` bytes would take. */
static double plane_bits(const struct sample *sample, struct tmt_plane_order order, unsigned plane,
			 double count)
{
	bool rotated = order.rotates && plane + 2 >= order.width;
	double total = (double)sample->words * WORD / order.width, sum = 0, values = 0;
	for (unsigned value = 0; value < VALUES; value++) {
		unsigned seen = 0;
		for (unsigned at = plane; at < WORD; at += order.width)
			seen += sample->seen[rotated][at][value];
		if (seen > 1)
			sum += (float)seen * log2f((float)seen);
		values += seen > 0;
	}
	/* A small sample looks more orderly than it is. Miller and Madow's term makes up for it. */
	double entropy = log2(total) - sum / total + (values - 1) / (2 * M_LN2 * total);
	/* A Huffman code takes a bit at least, but runs take less. */
	if (entropy < 1)
		entropy = sqrt(fmax(entropy, 0));
	return fmin(entropy * count + values * BITS_PER_VALUE + BITS_PER_PLANE, 8 * count);
}

static double order_bits(const struct sample *sample, struct tmt_plane_order order, size_t len)
{
	double bits = 0;
	for (unsigned plane = 0; plane < order.width; plane++)
		bits += plane_bits(sample, order, plane, (double)len / order.width);
	return bits;
}

struct tmt_plane_order tmt_choose_planes(struct tmt_span bytes, unsigned widest)
{
	struct tmt_plane_order best = { 1, false };
	struct sample sample = { 0 };
	if (widest == 1 || bytes.len < WORD)
		return best;
	take_sample(bytes, &sample);
	double least = order_bits(&sample, best, bytes.len);
	for (unsigned width = 2; width <= widest; width *= 2) {
		struct tmt_plane_order plain = { width, false }, rotated = { width, true };
		double plain_bits = order_bits(&sample, plain, bytes.len);
		double rotated_bits = order_bits(&sample, rotated, bytes.len);
		/* Of two that are about equal the narrower decodes faster. */
		if (fmin(plain_bits, rotated_bits) < 0.985 * least) {
			best = rotated_bits < plain_bits ? rotated : plain;
			least = fmin(plain_bits, rotated_bits);
		}
	}
	return best;
}
