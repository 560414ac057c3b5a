/* The blobs of an overlay's patches. The input is 2 bytes for the size of the original, and then
 * each blob behind 2 bytes for its own size. */
#include "fuzz.h"
#include "source/memory.h"
#include "stream/layout/patch.h"

enum { MAX_READ = 1 << 17, PIECE = 37 };

static size_t take_size(struct tmt_span *input)
{
	size_t size = (uint8_t)input->bytes[0] | (size_t)(uint8_t)input->bytes[1] << 8;
	*input = tmt_span_after(*input, 2);
	return size;
}

static struct tmt_stream *stream_of(struct tmt_runtime *runtime, struct tmt_span bytes)
{
	struct tmt_error err;
	struct tmt_stream *stream;
	TMT_AUTOSOURCE struct tmt_source *source = tmt_memory_source_new(bytes);
	PROMISE(source && tmt_range_open(runtime, source, 0, bytes.len, &stream, &err) == 0);
	return stream;
}

/* Patches that are accepted can be read, and give the same bytes in any pieces. */
static void read_both_ways(struct tmt_stream *stream)
{
	struct tmt_error err;
	char piece[PIECE];
	size_t len = tmt_min(stream->size, MAX_READ), last = tmt_min(stream->size, PIECE);
	TMT_AUTOFREE char *whole = malloc(len + 1);
	PROMISE(tmt_stream_read(stream, whole, len, 0, &err) == 0);
	PROMISE(tmt_stream_read(stream, piece, last, stream->size - last, &err) == 0);
	for (size_t start = 0; start < len; start += PIECE + start / 8) {
		size_t step = tmt_min(len - start, PIECE);
		memset(piece, 0x55, sizeof(piece));
		PROMISE(tmt_stream_read(stream, piece, step, start, &err) == 0);
		PROMISE(memcmp(piece, whole + start, step) == 0);
	}
}

static void apply(struct tmt_runtime *runtime, struct tmt_span input)
{
	static char bytes[UINT16_MAX];
	struct tmt_error err;
	bool reads_all = input.len % 2;
	memset(bytes, 'o', sizeof(bytes));
	TMT_AUTOSTREAM struct tmt_stream *original =
		stream_of(runtime, (struct tmt_span){ bytes, take_size(&input) });
	TMT_PATCHES(patches);
	while (input.len >= 2) {
		size_t len = take_size(&input);
		len = tmt_min(len, input.len);
		TMT_AUTOSTREAM struct tmt_stream *blob =
			stream_of(runtime, (struct tmt_span){ input.bytes, len });
		if (tmt_patches_add(&patches, blob, &err) < 0)
			return;
		input = tmt_span_after(input, len);
	}
	TMT_AUTOSTREAM struct tmt_stream *patched = NULL;
	if (tmt_patched_open(original, &patches, reads_all, &patched, &err) == 0)
		read_both_ways(patched);
}

bool fuzz_patches(struct tmt_span input)
{
	if (input.len < 4)
		return false;
	struct tmt_runtime *runtime = tmt_runtime_new(0);
	PROMISE(runtime);
	apply(runtime, input);
	tmt_runtime_free(runtime);
	return true;
}
