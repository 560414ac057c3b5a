/* The lowest stream: a range of a source. */
#include "stream/prefetch.h"

struct range {
	struct tmt_stream stream;
	struct tmt_source *source;
	uint64_t start;
	struct tmt_prefetch prefetch;
};

/* A remote source counts what it takes from the network instead. */
static void count_fetched(const struct range *range, size_t len)
{
	if (!range->source->is_remote)
		range->stream.runtime->counters.bytes_fetched += len;
}

static int range_read(struct tmt_stream *stream, void *out, size_t len, uint64_t offset,
		      struct tmt_error *err)
{
	struct range *range = (struct range *)stream;
	tmt_source_follow(range->source,
			  (struct tmt_read_hint){ range->start + offset, len, range->start,
						  range->start + stream->size });
	int rc = tmt_source_read(range->source, out, len, range->start + offset, err);
	/* A change explains a failed read better than the failure does. */
	TMT_TRY(tmt_source_check(range->source, err));
	if (rc == 0)
		count_fetched(range, len);
	return rc;
}

static int range_borrow(struct tmt_stream *stream, size_t len, uint64_t offset,
			struct tmt_slice *out, struct tmt_error *err)
{
	struct range *range = (struct range *)stream;
	if (range->source->fd < 0)
		return -ENOTSUP;
	*out = (struct tmt_slice){
		.len = len,
		.source = tmt_source_ref(range->source),
		.source_offset = range->start + offset,
	};
	tmt_prefetch_follow(&range->prefetch, out->source_offset, len);
	count_fetched(range, len);
	return 0;
}

static void range_release(struct tmt_stream *stream)
{
	tmt_source_unref(((struct range *)stream)->source);
}

static const struct tmt_stream_ops range_ops = {
	.read = range_read,
	.borrow = range_borrow,
	.release = range_release,
};

int tmt_range_open(struct tmt_runtime *runtime, struct tmt_source *source, uint64_t offset,
		   uint64_t size, struct tmt_stream **out, struct tmt_error *err)
{
	struct range *range = calloc(1, sizeof(*range));
	if (!range)
		return tmt_fail_memory(err);
	tmt_stream_init(&range->stream, &range_ops, runtime, size);
	range->source = tmt_source_ref(source);
	range->start = offset;
	tmt_prefetch_init(&range->prefetch, &range->stream, source->fd, offset + size);
	*out = &range->stream;
	return 0;
}
