/* Copies streams into files. */
#include "base/disk.h"
#include "source/file.h"
#include "stream/ahead.h"

#define STEP (256 * TMT_KIB)

int tmt_stream_copy(struct tmt_stream *stream, int fd, tmt_stream_visitor *visit, void *context,
		    struct tmt_error *err)
{
	TMT_AUTOFREE char *buffer = malloc(STEP);
	if (!buffer)
		return tmt_fail_memory(err);
	bool kernel_copies = true;
	for (uint64_t offset = 0, len; offset < stream->size; offset += len) {
		TMT_CLEANUP(tmt_slice_release) struct tmt_slice slice = { 0 };
		len = tmt_min(STEP, stream->size - offset);
		int rc = kernel_copies || tmt_stream_runs_ahead(stream) ?
				 tmt_stream_borrow(stream, len, offset, &slice, err) :
				 -ENOTSUP;
		if (rc < 0 && rc != -ENOTSUP)
			return rc;
		if (slice.source) {
			slice.len = !kernel_copies ?
					    0 :
					    tmt_disk_try_copy(slice.source->fd, slice.source_offset,
							      fd, offset, slice.len);
			kernel_copies = slice.len > 0;
			TMT_TRY(tmt_source_check(slice.source, err));
		}
		if (slice.len > 0)
			len = slice.len;
		else
			TMT_TRY(tmt_stream_read(stream, buffer, len, offset, err));
		TMT_TRY(visit(context, slice.len > 0 ? slice.bytes : buffer, len, offset, err));
	}
	return 0;
}

struct destination {
	int fd;
	uint64_t offset;
};

static int write_piece(void *context, const void *bytes, size_t len, uint64_t offset,
		       struct tmt_error *err)
{
	const struct destination *to = context;
	int rc = tmt_disk_write(to->fd, bytes, len, to->offset + offset, err);
	return rc < 0 ? tmt_fail_in(err, -EIO, "a temporary file") : 0;
}

int tmt_stream_write_temporary(struct tmt_stream *stream, int fd, uint64_t offset,
			       struct tmt_error *err)
{
	return tmt_stream_scan(stream, stream->size, write_piece,
			       &(struct destination){ fd, offset }, err);
}

int tmt_stream_spill(struct tmt_stream *stream, struct tmt_stream **out, struct tmt_error *err)
{
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	TMT_AUTOCLOSE int fd = tmt_disk_open_temporary(err);
	TMT_TRY(fd);
	TMT_TRY(tmt_stream_write_temporary(stream, fd, 0, err));
	TMT_TRY(tmt_file_from_descriptor(fd, "a temporary file", &source, err));
	return tmt_range_open(stream->runtime, source, 0, stream->size, out, err);
}
