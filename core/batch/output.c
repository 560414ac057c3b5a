#include "batch/output.h"

#include "base/disk.h"

#include <fcntl.h>

#define FLUSH_STEP (8 * TMT_MIB)

int tmt_output_write(struct tmt_output *output, struct tmt_span bytes, struct tmt_error *err)
{
	int rc = bytes.bytes ?
			 tmt_disk_write(output->fd, bytes.bytes, bytes.len, output->position, err) :
			 0;
	output->has_failed = rc < 0;
	output->position += bytes.len;
	/* Only a hint: the disk then works while we do, rather than all at the final sync. */
	uint64_t end = output->position / FLUSH_STEP * FLUSH_STEP;
	if (end > output->flushed) {
		sync_file_range(output->fd, (off_t)output->flushed, (off_t)(end - output->flushed),
				SYNC_FILE_RANGE_WRITE);
		output->flushed = end;
	}
	return rc;
}

int tmt_output_rewind(struct tmt_output *output, uint64_t position, struct tmt_error *err)
{
	int rc = tmt_disk_truncate(output->fd, position, err);
	output->has_failed = rc < 0;
	output->position = position;
	output->flushed = tmt_min(output->flushed, position);
	return rc;
}

static int take_bytes(void *context, const void *bytes, size_t len, uint64_t offset,
		      struct tmt_error *err)
{
	struct tmt_output *output = context;
	output->progress->done += len;
	return tmt_output_write(output, (struct tmt_span){ bytes, len }, err);
}

int tmt_output_copy(struct tmt_output *output, struct tmt_stream *stream, struct tmt_error *err)
{
	return tmt_stream_copy(stream, output->fd, take_bytes, output, err);
}
