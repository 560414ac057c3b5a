/* A stream with the bytes of each word reversed, or its sign flipped. */
#include "stream/stream.h"

enum { MAX_WIDTH = 8 };

struct swap {
	struct tmt_stream stream;
	struct tmt_stream *inner;
	struct tmt_word_change change;
};

static int read_words(const struct swap *swap, uint8_t *out, size_t len, uint64_t offset,
		      struct tmt_error *err)
{
	TMT_TRY(tmt_stream_read(swap->inner, out, len, offset, err));
	size_t width = swap->change.width;
	for (uint64_t index = offset / width; len > 0; index++, out += width, len -= width) {
		for (size_t low = 0, high = width - 1; swap->change.reverses && low < high;
		     low++, high--)
			TMT_SWAP(out[low], out[high]);
		out[width - 1] ^= swap->change.negates[index % 2] ? 0x80 : 0;
	}
	return 0;
}

static int swap_read(struct tmt_stream *stream, void *out, size_t len, uint64_t offset,
		     struct tmt_error *err)
{
	const struct swap *swap = (struct swap *)stream;
	for (size_t done = 0, step; done < len; done += step) {
		uint8_t *to = (uint8_t *)out + done;
		size_t into_word = (offset + done) % swap->change.width;
		step = (len - done) / swap->change.width * swap->change.width;
		if (into_word == 0 && step > 0) {
			TMT_TRY(read_words(swap, to, step, offset + done, err));
			continue;
		}
		uint8_t word[MAX_WIDTH];
		TMT_TRY(read_words(swap, word, swap->change.width, offset + done - into_word, err));
		step = tmt_min(swap->change.width - into_word, len - done);
		memcpy(to, word + into_word, step);
	}
	return 0;
}

static const struct tmt_stream_ops swap_ops = { .read = swap_read };

int tmt_swap_open(struct tmt_stream *inner, struct tmt_word_change change, struct tmt_stream **out,
		  struct tmt_error *err)
{
	assert(change.width > 0 && change.width <= MAX_WIDTH && inner->size % change.width == 0);
	struct swap *swap = calloc(1, sizeof(*swap));
	if (!swap)
		return tmt_fail_memory(err);
	tmt_stream_init(&swap->stream, &swap_ops, inner->runtime, inner->size);
	swap->inner = tmt_stream_add_input(&swap->stream, inner);
	swap->change = change;
	*out = &swap->stream;
	return 0;
}
