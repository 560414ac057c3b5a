/* The codecs for deflate and gzip. zlib allocates from the decoder's state, so that it can be
 * saved. */
#include "stream/codec/decoder.h"

#define ZLIB_CONST
#include <zlib.h>

struct inflater {
	z_stream zlib;
	size_t heap_used;
	_Alignas(64) char heap[60 * TMT_KIB]; /* for zlib's state and its window */
};

static void *allocate(void *context, uInt count, uInt size)
{
	struct inflater *inflater = context;
	size_t len = tmt_round_up((size_t)count * size, 64);
	if (len > sizeof(inflater->heap) - inflater->heap_used)
		return NULL;
	inflater->heap_used += len;
	return inflater->heap + inflater->heap_used - len;
}

static void free_nothing(void *context, void *allocation)
{
}

static int inflate_start_frame(struct tmt_decoder *decoder, struct tmt_span input,
			       struct tmt_error *err)
{
	bool is_gzip = decoder->codec == &tmt_codec_gzip;
	TMT_TRY(tmt_decoder_claim(decoder, sizeof(struct inflater), err));
	struct inflater *inflater = decoder->state;
	inflater->zlib =
		(z_stream){ .zalloc = allocate, .zfree = free_nothing, .opaque = inflater };
	inflater->heap_used = 0;
	bool checks = is_gzip && !decoder->stored->runtime->ignores_checksums;
	decoder->saw_checksum |= checks;
	if (inflateInit2(&inflater->zlib, is_gzip ? MAX_WBITS + 16 : -MAX_WBITS) != Z_OK)
		return tmt_fail(err, EIO, "zlib does not accept a workspace");
	inflateValidate(&inflater->zlib, checks);
	return 0;
}

static int inflate_step(struct tmt_decoder *decoder, struct tmt_codec_io *io, struct tmt_error *err)
{
	struct inflater *inflater = decoder->state;
	z_stream *zlib = &inflater->zlib;
	zlib->next_in = (const Bytef *)io->input.bytes;
	zlib->avail_in = (uInt)io->input.len;
	zlib->next_out = (Bytef *)io->output;
	zlib->avail_out = (uInt)tmt_min(io->room, TMT_GIB);
	int status = inflate(zlib, Z_NO_FLUSH);
	if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
		return tmt_malformed(err, "its %s data is damaged: %s", decoder->codec->name,
				     zlib->msg ? zlib->msg : zError(status));

	size_t produced = (size_t)((char *)zlib->next_out - io->output);
	io->input = tmt_span_after(io->input, io->input.len - zlib->avail_in);
	io->output += produced;
	io->room -= produced;
	return status == Z_STREAM_END;
}

const struct tmt_codec tmt_codec_deflate = { "deflate", inflate_start_frame, inflate_step };
const struct tmt_codec tmt_codec_gzip = { "gzip", inflate_start_frame, inflate_step };
