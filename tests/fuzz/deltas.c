/* A frame of the delta encoding. The input is 2 bytes with the size of a base, the base, and the
 * frame. What the frame decodes to must survive encoding too. */
#include "fuzz.h"
#include "source/memory.h"
#include "stream/codec/delta.h"

enum { HEAD = 2, MOST_GROWTH = 128 };

static void encode_and_decode(struct tmt_runtime *runtime, struct tmt_span base,
			      struct tmt_span plain, unsigned width)
{
	struct tmt_error err;
	TMT_AUTOSOURCE struct tmt_source *source = tmt_memory_source_new(base);
	TMT_AUTOSTREAM struct tmt_stream *stream = NULL;
	TMT_AUTOFREE char *frame = malloc(plain.len + MOST_GROWTH);
	TMT_AUTOFREE char *decoded = malloc(plain.len);
	PROMISE(source && frame && decoded);
	PROMISE(tmt_range_open(runtime, source, 0, base.len, &stream, &err) == 0);
	size_t len = tmt_delta_encode_frame(stream, 0, plain, width, frame);
	memcpy(decoded, base.bytes, base.len);
	PROMISE(tmt_delta_decode_frame((struct tmt_span){ frame, len }, decoded, plain.len, &err) ==
		0);
	PROMISE(memcmp(decoded, plain.bytes, plain.len) == 0);
}

bool fuzz_deltas(struct tmt_span input)
{
	size_t size = input.len < HEAD ? 0 : tmt_delta_load(HEAD, input.bytes, 0);
	if (size == 0 || size > input.len - HEAD)
		return false;
	struct tmt_error err;
	struct tmt_span base = { input.bytes + HEAD, size },
			frame = tmt_span_after(input, HEAD + size);
	TMT_AUTOFREE char *decoded = malloc(size);
	PROMISE(decoded);
	memcpy(decoded, base.bytes, size);
	if (tmt_delta_decode_unchecked(frame, decoded, size, &err) < 0)
		return true;
	struct tmt_runtime *runtime = tmt_runtime_new(0);
	PROMISE(runtime);
	encode_and_decode(runtime, base, (struct tmt_span){ decoded, size },
			  (uint8_t)frame.bytes[TMT_DELTA_AT_WIDTH]);
	tmt_runtime_free(runtime);
	return true;
}
