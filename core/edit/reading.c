#include "edit/reading.h"

void tmt_read_result_release(struct tmt_read_result *reading)
{
	for (size_t i = 0; i < reading->count; i++)
		tmt_slice_release(&reading->slices[i]);
	free(TMT_TAKE(reading->copy));
	reading->count = reading->len = 0;
}

void *tmt_read_result_allocate(struct tmt_read_result *reading, size_t len)
{
	reading->copy = malloc(len + 1);
	if (reading->copy) {
		reading->slices[0] = (struct tmt_slice){ .len = len, .bytes = reading->copy };
		reading->count = 1;
		reading->len = len;
	}
	return reading->copy;
}

int tmt_read_result_from_stream(struct tmt_read_result *reading, struct tmt_stream *stream,
				size_t len, uint64_t offset, struct tmt_error *err)
{
	len = tmt_clamp_read(len, offset, stream->size);
	while (reading->len < len && reading->count < TMT_READ_RESULT_SLICES) {
		struct tmt_slice *slice = &reading->slices[reading->count];
		int rc = tmt_stream_borrow(stream, len - reading->len, offset + reading->len, slice,
					   err);
		if (rc == -ENOTSUP)
			break;
		TMT_TRY(rc);
		reading->count++;
		reading->len += slice->len;
	}
	if (reading->len == len)
		return 0;

	tmt_read_result_release(reading);
	void *copy = tmt_read_result_allocate(reading, len);
	return copy ? tmt_stream_read(stream, copy, len, offset, err) : tmt_fail_memory(err);
}

int tmt_read_result_from_bytes(struct tmt_read_result *reading, struct tmt_span bytes, size_t len,
			       uint64_t offset, struct tmt_error *err)
{
	len = tmt_clamp_read(len, offset, bytes.len);
	if (len == 0)
		return 0;
	void *copy = tmt_read_result_allocate(reading, len);
	if (!copy)
		return tmt_fail_memory(err);
	memcpy(copy, bytes.bytes + offset, len);
	return 0;
}

int tmt_read_result_to_memory(struct tmt_read_result *reading, struct tmt_error *err)
{
	if (reading->count == 0 || !reading->slices[0].source)
		return 0;
	TMT_CLEANUP(tmt_slice_release) struct tmt_slice slice = reading->slices[0];
	reading->count = reading->len = 0;
	void *copy = tmt_read_result_allocate(reading, slice.len);
	if (!copy)
		return tmt_fail_memory(err);
	int rc = tmt_source_read(slice.source, copy, slice.len, slice.source_offset, err);
	TMT_TRY(tmt_source_check(slice.source, err));
	return rc;
}
