/* A part's stored bytes: seek tables and the codecs. The input is a byte that picks the encoding,
 * 4 bytes of decoded size, 8 of the encoding's parameter, and then what is stored. */
#include "base/protobuf.h"
#include "fuzz.h"
#include "source/memory.h"

enum { HEAD = 13, MAX_READ = 2 << 20, PIECE = 1000 };

static const struct tmt_encoding *const encodings[] = {
	&tmt_encoding_seekable_zstd, &tmt_encoding_zstd,   &tmt_encoding_deflate,
	&tmt_encoding_protobuf,	     &tmt_encoding_planes,
};

/* Only parameters that a format can give. */
static uint64_t parameter_for(const struct tmt_encoding *encoding, uint64_t bits)
{
	static const uint8_t words[][2] = {
		{ TMT_WIRE_VARINT, 1 }, { TMT_WIRE_VARINT, 2 },	 { TMT_WIRE_VARINT, 4 },
		{ TMT_WIRE_VARINT, 8 }, { TMT_WIRE_FIXED32, 4 }, { TMT_WIRE_FIXED64, 8 },
	};
	const uint8_t *word = words[(bits >> 8 & 0xff) % TMT_COUNT(words)];
	if (encoding == &tmt_encoding_protobuf)
		return TMT_PROTOBUF_PARAMETER(bits & 0xff, word[0], word[1]);
	return 0;
}

/* What reads in one piece reads the same from the back. */
static void read_both_ways(struct tmt_stream *stream)
{
	struct tmt_error err;
	char piece[PIECE];
	size_t len = tmt_min(stream->size, MAX_READ);
	TMT_AUTOFREE char *whole = malloc(len + 1);
	if (tmt_stream_read(stream, whole, len, 0, &err) < 0)
		return;
	for (size_t end = len; end > 0; end = end * 2 / 3) {
		size_t start = end - tmt_min(end, PIECE);
		PROMISE(tmt_stream_read(stream, piece, end - start, start, &err) == 0);
		PROMISE(memcmp(piece, whole + start, end - start) == 0);
	}
}

static void decode(struct tmt_runtime *runtime, struct tmt_span input)
{
	struct tmt_error err;
	const struct tmt_encoding *encoding =
		encodings[(uint8_t)input.bytes[0] % TMT_COUNT(encodings)];
	TMT_AUTOSOURCE struct tmt_source *source =
		tmt_memory_source_new(tmt_span_after(input, HEAD));
	TMT_AUTOSTREAM struct tmt_stream *stored = NULL;
	TMT_AUTOSTREAM struct tmt_stream *decoded = NULL;
	PROMISE(source && tmt_range_open(runtime, source, 0, source->size, &stored, &err) == 0);
	if (tmt_encoding_open(encoding, parameter_for(encoding, tmt_load_le64(input.bytes + 5)),
			      stored, tmt_load_le32(input.bytes + 1), &decoded, &err) == 0)
		read_both_ways(decoded);
}

bool fuzz_encodings(struct tmt_span input)
{
	if (input.len < HEAD)
		return false;
	struct tmt_runtime *runtime = tmt_runtime_new(0);
	PROMISE(runtime);
	decode(runtime, input);
	tmt_runtime_free(runtime);
	return true;
}
