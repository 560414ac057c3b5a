/* Passes over all of a stream in order, and counts its progress. */
#include "stream/ahead.h"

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

/* Lends the next piece of a stream that is computed ahead, or leaves the slice empty. */
static int borrow_computed(struct tmt_stream *stream, size_t len, uint64_t offset,
			   struct tmt_slice *out, struct tmt_error *err)
{
	int rc = tmt_stream_runs_ahead(stream) ? tmt_stream_borrow(stream, len, offset, out, err) :
						 0;
	if (out->source || (out->len < len && out->len % 16 != 0))
		tmt_slice_release(out);
	return rc == -ENOTSUP ? 0 : rc;
}

int tmt_stream_scan(struct tmt_stream *stream, uint64_t len, tmt_stream_visitor *visit,
		    void *context, struct tmt_error *err)
{
	size_t step = tmt_min(len, 256 * TMT_KIB);
	TMT_AUTOFREE char *piece = malloc(step + 1);
	if (!piece)
		return tmt_fail_memory(err);
	for (uint64_t offset = 0, got; offset < len; offset += got) {
		TMT_CLEANUP(tmt_slice_release) struct tmt_slice slice = { 0 };
		got = tmt_min(step, len - offset);
		TMT_TRY(borrow_computed(stream, got, offset, &slice, err));
		if (slice.len > 0)
			got = slice.len;
		else
			TMT_TRY(tmt_stream_read(stream, piece, got, offset, err));
		TMT_TRY(visit(context, slice.len > 0 ? slice.bytes : piece, got, offset, err));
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
