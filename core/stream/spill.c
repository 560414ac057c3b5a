#include "base/disk.h"
#include "source/file.h"
#include "stream/stream.h"

static int write_piece(void *fd, const void *bytes, size_t len, uint64_t offset,
		       struct tmt_error *err)
{
	int rc = tmt_disk_write(*(int *)fd, bytes, len, offset, err);
	return rc < 0 ? tmt_fail_in(err, -EIO, "a temporary file") : 0;
}

int tmt_stream_to_temporary(struct tmt_stream *stream, struct tmt_error *err)
{
	TMT_AUTOCLOSE int fd = tmt_disk_open_temporary(err);
	TMT_TRY(fd);
	TMT_TRY(tmt_stream_scan(stream, stream->size, write_piece, &fd, err));
	return tmt_take_fd(&fd);
}

int tmt_stream_spill(struct tmt_stream *stream, struct tmt_stream **out, struct tmt_error *err)
{
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	TMT_AUTOCLOSE int fd = tmt_stream_to_temporary(stream, err);
	TMT_TRY(fd);
	TMT_TRY(tmt_file_from_descriptor(fd, "a temporary file", &source, err));
	return tmt_range_open(stream->runtime, source, 0, stream->size, out, err);
}
