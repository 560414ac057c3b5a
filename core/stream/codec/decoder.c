#include "stream/codec/decoder.h"

#include <sys/mman.h>

#define INPUT_SIZE (128 * TMT_KIB)

static void set_charged(struct tmt_decoder *decoder, bool charged)
{
	size_t bytes = charged ? decoder->state_size + INPUT_SIZE : 0;
	if (bytes != decoder->charged)
		tmt_cache_charge(decoder->stored->runtime->cache,
				 (int64_t)(bytes - decoder->charged));
	decoder->charged = bytes;
}

static void drop_state(struct tmt_decoder *decoder)
{
	set_charged(decoder, false);
	if (decoder->state)
		munmap(TMT_TAKE(decoder->state), decoder->state_size);
	decoder->state_size = 0;
}

void tmt_decoder_free(struct tmt_decoder *decoder)
{
	drop_state(decoder);
	free(TMT_TAKE(decoder->input));
}

int tmt_decoder_claim(struct tmt_decoder *decoder, size_t size, struct tmt_error *err)
{
	if (size > decoder->state_size) {
		drop_state(decoder);
		void *state = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
				   -1, 0);
		if (state == MAP_FAILED)
			return tmt_fail_memory(err);
		decoder->state = state;
		decoder->state_size = size;
	}
	set_charged(decoder, true);
	return 0;
}

void tmt_decoder_rewind(struct tmt_decoder *decoder)
{
	decoder->at = (struct tmt_decoder_position){ 0 };
	/* The address has to stay, since copies of the state point into it. */
	if (decoder->state)
		madvise(decoder->state, decoder->state_size, MADV_DONTNEED);
	set_charged(decoder, false);
	free(TMT_TAKE(decoder->input));
	decoder->input_len = 0;
}

void tmt_decoder_resume(struct tmt_decoder *decoder, struct tmt_decoder_position position)
{
	decoder->at = position;
	set_charged(decoder, true);
}

static int next_input(struct tmt_decoder *decoder, struct tmt_codec_io *io, struct tmt_error *err)
{
	uint64_t at = decoder->at.consumed, left = decoder->stored->size - at;
	if (!decoder->input && !(decoder->input = malloc(INPUT_SIZE)))
		return tmt_fail_memory(err);
	if (at < decoder->input_start ||
	    at + tmt_min(TMT_CODEC_LOOKAHEAD, left) > decoder->input_start + decoder->input_len) {
		size_t len = tmt_min(left, INPUT_SIZE);
		decoder->input_len = 0;
		TMT_TRY(tmt_stream_read(decoder->stored, decoder->input, len, at, err));
		decoder->input_start = at;
		decoder->input_len = len;
	}
	io->input = tmt_span_after((struct tmt_span){ decoder->input, decoder->input_len },
				   tmt_min(at - decoder->input_start, decoder->input_len));
	io->is_last_input = io->input.len == left;
	return 0;
}

int tmt_decoder_read(struct tmt_decoder *decoder, void *out, size_t len, size_t *got,
		     struct tmt_error *err)
{
	struct tmt_decoder_position *at = &decoder->at;
	struct tmt_codec_io io = { .output = out, .room = len };
	while (io.room > 0 && (at->in_frame || at->consumed < decoder->stored->size)) {
		TMT_TRY(next_input(decoder, &io, err));
		if (!at->in_frame)
			TMT_TRY(decoder->codec->start_frame(decoder, io.input, err));
		struct tmt_codec_io before = io;
		int is_done = decoder->codec->step(decoder, &io, err);
		TMT_TRY(is_done);
		if (!is_done && io.input.len == before.input.len && io.room == before.room)
			return tmt_malformed(err, "its %s data is cut short", decoder->codec->name);
		at->consumed += before.input.len - io.input.len;
		at->in_frame = !is_done;
	}
	*got = len - io.room;
	at->produced += *got;
	decoder->stored->runtime->counters.bytes_decoded += *got;
	return 0;
}

int tmt_decoder_measure(struct tmt_decoder unused, uint64_t *size, struct tmt_error *err)
{
	TMT_CLEANUP(tmt_decoder_free) struct tmt_decoder decoder = unused;
	TMT_AUTOFREE char *discarded = malloc(INPUT_SIZE);
	if (!discarded)
		return tmt_fail_memory(err);
	for (size_t got = 1; got > 0;)
		TMT_TRY(tmt_decoder_read(&decoder, discarded, INPUT_SIZE, &got, err));
	*size = decoder.at.produced;
	return 0;
}
