#include "stream/codec/wrapped.h"

struct wrapped {
	struct tmt_source source;
	struct tmt_stream *decoded;
};

static int wrapped_read(struct tmt_source *source, void *out, size_t len, uint64_t offset,
			struct tmt_error *err)
{
	if (!tmt_within(offset, len, source->size))
		return tmt_malformed(err, "it ends before byte %" PRIu64, offset + len);
	return tmt_stream_read(((struct wrapped *)source)->decoded, out, len, offset, err);
}

static int wrapped_check(struct tmt_source *source, struct tmt_error *err)
{
	return tmt_source_check(source->outer, err);
}

static int wrapped_open_sibling(struct tmt_source *source, const char *relative,
				struct tmt_source **out, struct tmt_error *err)
{
	return tmt_source_open_sibling(source->outer, relative, out, err);
}

static void wrapped_destroy(struct tmt_source *source)
{
	struct wrapped *wrapped = (struct wrapped *)source;
	tmt_stream_unref(wrapped->decoded);
	tmt_source_unref(source->outer);
	free(wrapped);
}

static const struct tmt_source_ops wrapped_ops = {
	.read = wrapped_read,
	.check = wrapped_check,
	.open_sibling = wrapped_open_sibling,
	.destroy = wrapped_destroy,
};

const struct tmt_codec *tmt_wrapping_codec(struct tmt_span head)
{
	uint32_t magic = head.len >= 4 ? tmt_load_le32(head.bytes) : 0;
	/* A safetensors file starts with a length, which may happen to equal a magic number. */
	if (head.len > 8 && head.bytes[8] == '{' && tmt_load_le32(head.bytes + 4) == 0)
		return NULL;
	if ((magic & 0xffffff) == 0x088b1f)
		return &tmt_codec_gzip;
	bool is_skippable_frame = (magic & ~15U) == 0x184d2a50;
	return magic == 0xfd2fb528 || is_skippable_frame ? &tmt_codec_zstd : NULL;
}

int tmt_source_unwrap(struct tmt_runtime *runtime, struct tmt_source *source,
		      struct tmt_source **out, struct tmt_error *err)
{
	char head[9] = { 0 };
	TMT_TRY(tmt_source_read(source, head, tmt_min(source->size, sizeof(head)), 0, err));
	const struct tmt_codec *codec = tmt_wrapping_codec((struct tmt_span){ head, sizeof(head) });
	if (!codec) {
		*out = tmt_source_ref(source);
		return 0;
	}

	TMT_AUTOSTREAM struct tmt_stream *stored = NULL;
	TMT_AUTOFREE struct wrapped *wrapped = calloc(1, sizeof(*wrapped));
	if (!wrapped)
		return tmt_fail_memory(err);
	TMT_TRY(tmt_range_open(runtime, source, 0, source->size, &stored, err));
	TMT_TRY(tmt_unseekable_open_unsized(
		(struct tmt_decoder){ .stored = stored, .codec = codec }, &wrapped->decoded, err));
	tmt_source_init(&wrapped->source, &wrapped_ops, source->name, wrapped->decoded->size);
	wrapped->source.outer = tmt_source_ref(source);
	wrapped->source.mtime = source->mtime;
	wrapped->source.is_remote = source->is_remote;
	wrapped->source.wrapper = codec->name;
	*out = &TMT_TAKE(wrapped)->source;
	return 0;
}
