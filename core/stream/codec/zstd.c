/* The codec for zstd without a seek table. */
#include "base/units.h"
#include "stream/codec/decoder.h"

/* Only this part of the API can keep a decoder in our own memory, where it can be saved and
 * restored. It is not a stable ABI, so libzstd is linked statically. */
#define ZSTD_STATIC_LINKING_ONLY
#include <zstd.h>

/* What level 22 uses, and the most that libzstd accepts unless told otherwise. */
#define MAX_WINDOW (128 * TMT_MIB)

static int zstd_start_frame(struct tmt_decoder *decoder, struct tmt_span input,
			    struct tmt_error *err)
{
	ZSTD_frameHeader header;
	if (ZSTD_getFrameHeader(&header, input.bytes, input.len) != 0)
		return tmt_malformed(err, "there is no zstd frame at stored byte %" PRIu64,
				     decoder->at.consumed);
	if (header.windowSize > MAX_WINDOW)
		return tmt_malformed(err, "its zstd window of %s is over the limit of 128 MiB",
				     TMT_SHOW_SIZE(header.windowSize));
	size_t size = ZSTD_estimateDStreamSize(tmt_max(header.windowSize, ZSTD_BLOCKSIZE_MAX));
	TMT_TRY(tmt_decoder_claim(decoder, size, err));
	if (ZSTD_initStaticDStream(decoder->state, decoder->state_size) != decoder->state)
		return tmt_fail(err, EIO, "libzstd does not accept a workspace");
	bool checks = !decoder->stored->runtime->ignores_checksums;
	ZSTD_DCtx_setParameter(decoder->state, ZSTD_d_forceIgnoreChecksum, !checks);
	decoder->saw_checksum |= checks && header.checksumFlag;
	return 0;
}

static int zstd_step(struct tmt_decoder *decoder, struct tmt_codec_io *io, struct tmt_error *err)
{
	ZSTD_inBuffer input = { io->input.bytes, io->input.len, 0 };
	ZSTD_outBuffer output = { io->output, io->room, 0 };
	size_t more = ZSTD_decompressStream(decoder->state, &output, &input);
	if (ZSTD_isError(more))
		return tmt_malformed(err, "its zstd data is damaged: %s", ZSTD_getErrorName(more));
	io->input = tmt_span_after(io->input, input.pos);
	io->output += output.pos;
	io->room -= output.pos;
	return more == 0;
}

const struct tmt_codec tmt_codec_zstd = { "zstd", zstd_start_frame, zstd_step };
