#include "stream/encoding.h"

#include "stream/seekable.h"
#include "stream/unseekable.h"

int tmt_encoding_open(const struct tmt_encoding *encoding, uint64_t parameter,
		      struct tmt_stream *stored, uint64_t size, struct tmt_stream **out,
		      struct tmt_error *err)
{
	if (encoding == &tmt_encoding_raw) {
		assert(stored->size == size);
		*out = tmt_stream_ref(stored);
		return 0;
	}
	if (encoding->has_seek_table) {
		int rc = tmt_seekable_open(stored, size, out, err);
		if (rc != -EBADMSG || !encoding->codec)
			return rc;
	}
	struct tmt_decoder decoder = { .stored = stored,
				       .codec = encoding->codec,
				       .parameter = parameter };
	return tmt_unseekable_open(decoder, size, out, err);
}

const struct tmt_encoding tmt_encoding_raw = { "raw", false, NULL };
const struct tmt_encoding tmt_encoding_seekable_zstd = { "zstd", true, NULL };
const struct tmt_encoding tmt_encoding_zstd = { "zstd", true, &tmt_codec_zstd };
const struct tmt_encoding tmt_encoding_deflate = { "deflate", false, &tmt_codec_deflate };
const struct tmt_encoding tmt_encoding_protobuf = { "protobuf", false, &tmt_codec_protobuf };
