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
