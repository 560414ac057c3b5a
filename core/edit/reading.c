#include "edit/reading.h"

void tmt_read_result_release(struct tmt_read_result *result)
{
	for (size_t i = 0; i < result->count; i++)
		tmt_slice_release(&result->slices[i]);
	free(TMT_TAKE(result->copy));
	result->count = result->len = 0;
}

void *tmt_read_result_allocate(struct tmt_read_result *result, size_t len)
{
	result->copy = malloc(len + 1);
	if (result->copy) {
		result->slices[0] = (struct tmt_slice){ .len = len, .bytes = result->copy };
		result->count = 1;
		result->len = len;
	}
	return result->copy;
}

int tmt_read_result_from_stream(struct tmt_read_result *result, struct tmt_stream *stream,
				size_t len, uint64_t offset, struct tmt_error *err)
{
	len = tmt_clamp_read(len, offset, stream->size);
	while (result->len < len && result->count < TMT_READ_RESULT_SLICES) {
		struct tmt_slice *slice = &result->slices[result->count];
		int rc = tmt_stream_borrow(stream, len - result->len, offset + result->len, slice,
					   err);
		if (rc == -ENOTSUP)
			break;
		TMT_TRY(rc);
		/* A reply is one slice of a file, or else all in memory. */
		if (slice->source && result->count > 0) {
			tmt_slice_release(slice);
			break;
		}
		result->count++;
		result->len += slice->len;
	}
	if (result->len == len)
		return 0;

	tmt_read_result_release(result);
	void *copy = tmt_read_result_allocate(result, len);
	return copy ? tmt_stream_read(stream, copy, len, offset, err) : tmt_fail_memory(err);
}

int tmt_read_result_from_bytes(struct tmt_read_result *result, struct tmt_span bytes, size_t len,
			       uint64_t offset, struct tmt_error *err)
{
	len = tmt_clamp_read(len, offset, bytes.len);
	if (len == 0)
		return 0;
	void *copy = tmt_read_result_allocate(result, len);
	if (!copy)
		return tmt_fail_memory(err);
	memcpy(copy, bytes.bytes + offset, len);
	return 0;
}

int tmt_read_result_to_memory(struct tmt_read_result *result, struct tmt_error *err)
{
	if (result->count == 0 || !result->slices[0].source)
		return 0;
	TMT_CLEANUP(tmt_slice_release) struct tmt_slice slice = result->slices[0];
	result->count = result->len = 0;
	void *copy = tmt_read_result_allocate(result, slice.len);
	if (!copy)
		return tmt_fail_memory(err);
	int rc = tmt_source_read(slice.source, copy, slice.len, slice.source_offset, err);
	TMT_TRY(tmt_source_check(slice.source, err));
	return rc;
}
