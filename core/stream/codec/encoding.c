#include "stream/codec/encoding.h"

#include "stream/codec/delta.h"
#include "stream/codec/planes.h"

int tmt_encoding_open(const struct tmt_encoding *encoding, uint64_t parameter,
		      struct tmt_stream *stored, uint64_t size, struct tmt_stream **out,
		      struct tmt_error *err)
{
	assert(encoding != &tmt_encoding_delta);
	if (encoding == &tmt_encoding_raw) {
		assert(stored->size == size);
		*out = tmt_stream_ref(stored);
		return 0;
	}
	if (encoding->decode_frame) {
		tmt_frame_decoder *decode = stored->runtime->ignores_checksums ?
						    encoding->decode_unchecked :
						    encoding->decode_frame;
		int rc = tmt_seekable_open(decode, stored, size, out, err);
		if (rc != -EBADMSG || !encoding->codec)
			return rc;
	}
	struct tmt_decoder decoder = { .stored = stored,
				       .codec = encoding->codec,
				       .parameter = parameter };
	return tmt_unseekable_open(decoder, size, out, err);
}

const struct tmt_encoding tmt_encoding_raw = { .name = "raw" };
const struct tmt_encoding tmt_encoding_seekable_zstd = { "zstd", tmt_zstd_decode_frame,
							 tmt_zstd_decode_unchecked,
							 .id = "zt.zstd-seekable/1" };
const struct tmt_encoding tmt_encoding_zstd = { "zstd", tmt_zstd_decode_frame,
						tmt_zstd_decode_unchecked,
						.codec = &tmt_codec_zstd };
const struct tmt_encoding tmt_encoding_planes = { "planes", tmt_planes_decode_frame,
						  tmt_planes_decode_unchecked,
						  .id = "tensormount.planes/1" };
const struct tmt_encoding tmt_encoding_delta = { "delta", tmt_delta_decode_frame,
						 tmt_delta_decode_unchecked,
						 .id = "tensormount.delta/1" };
const struct tmt_encoding tmt_encoding_deflate = { "deflate", .codec = &tmt_codec_deflate };
const struct tmt_encoding tmt_encoding_protobuf = { "protobuf", .codec = &tmt_codec_protobuf };

const struct tmt_encoding *tmt_encoding_of_id(struct tmt_span id)
{
	static const struct tmt_encoding *const named[] = { &tmt_encoding_seekable_zstd,
							    &tmt_encoding_planes,
							    &tmt_encoding_delta };
	for (size_t i = 0; i < TMT_COUNT(named); i++)
		if (tmt_span_is(id, named[i]->id))
			return named[i];
	return NULL;
}
