#include "stream/stream.h"

void tmt_stream_init(struct tmt_stream *stream, const struct tmt_stream_ops *ops,
		     struct tmt_runtime *runtime, uint64_t size)
{
	stream->ops = ops;
	stream->runtime = runtime;
	stream->size = size;
	atomic_init(&stream->references, 1);
}

struct tmt_stream *tmt_stream_ref(struct tmt_stream *stream)
{
	stream->references++;
	return stream;
}

struct tmt_stream *tmt_stream_add_input(struct tmt_stream *stream, struct tmt_stream *input)
{
	size_t i = 0;
	while (i < TMT_STREAM_INPUTS - 1 && stream->inputs[i])
		i++;
	assert(!stream->inputs[i]);
	return stream->inputs[i] = input ? tmt_stream_ref(input) : NULL;
}

void tmt_stream_unref(struct tmt_stream *stream)
{
	if (!stream || --stream->references > 0)
		return;
	if (stream->ops->release)
		stream->ops->release(stream);
	for (size_t i = 0; i < TMT_STREAM_INPUTS; i++)
		tmt_stream_unref(stream->inputs[i]);
	free(stream);
}

int tmt_stream_read(struct tmt_stream *stream, void *out, size_t len, uint64_t offset,
		    struct tmt_error *err)
{
	assert(tmt_within(offset, len, stream->size));
	return len ? stream->ops->read(stream, out, len, offset, err) : 0;
}

int tmt_stream_borrow(struct tmt_stream *stream, size_t len, uint64_t offset, struct tmt_slice *out,
		      struct tmt_error *err)
{
	assert(len > 0 && tmt_within(offset, len, stream->size));
	return stream->ops->borrow ? stream->ops->borrow(stream, len, offset, out, err) : -ENOTSUP;
}

bool tmt_stream_locate(struct tmt_stream *stream, struct tmt_source_range *out)
{
	return stream->ops->locate && stream->ops->locate(stream, out);
}

void tmt_slice_release(struct tmt_slice *slice)
{
	if (slice->block)
		tmt_cache_unpin(slice->block, slice->spends_block);
	tmt_source_unref(slice->source);
	*slice = (struct tmt_slice){ 0 };
}

static _Thread_local struct tmt_scan_meter *meter;

void tmt_stream_meter_scans(struct tmt_scan_meter *from_now_on)
{
	if (meter)
		*meter->done += meter->left;
	meter = from_now_on;
}

void tmt_stream_count_scanned(size_t len)
{
	if (!meter)
		return;
	len = tmt_min(len, meter->left);
	meter->left -= len;
	*meter->done += len;
}

int tmt_stream_scan(struct tmt_stream *stream, uint64_t len, tmt_stream_visitor *visit,
		    void *context, struct tmt_error *err)
{
	size_t step = tmt_min(len, 256 * TMT_KIB);
	TMT_AUTOFREE char *piece = malloc(step + 1);
	if (!piece)
		return tmt_fail_memory(err);
	for (uint64_t offset = 0; offset < len; offset += step) {
		size_t got = tmt_min(step, len - offset);
		TMT_TRY(tmt_stream_read(stream, piece, got, offset, err));
		TMT_TRY(visit(context, piece, got, offset, err));
		tmt_stream_count_scanned(got);
	}
	return 0;
}

static int add_to_digest(void *digest, const void *bytes, size_t len, uint64_t offset,
			 struct tmt_error *err)
{
	tmt_digest_add(digest, bytes, len);
	return 0;
}

int tmt_stream_add_to_digest(struct tmt_stream *stream, struct tmt_digest *digest,
			     struct tmt_error *err)
{
	return tmt_stream_scan(stream, stream->size, add_to_digest, digest, err);
}
