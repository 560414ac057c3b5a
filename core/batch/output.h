/* Writing a large new file from front to back. */
#pragma once

#include "batch/batch.h"

struct tmt_output {
	int fd;
	uint64_t position; /* may be moved on; the gap reads as zeros */
	uint64_t flushed;  /* writeback has been started up to here */
	bool has_failed;   /* a failure is the new file's, not that of what was being read */
	struct tmt_progress *progress;
};

/* An absent span with a length stands for bytes that tmt_stream_copy() has already put there. */
int tmt_output_write(struct tmt_output *output, struct tmt_span bytes, struct tmt_error *err);

/* Takes back all that was written from `position` on. */
int tmt_output_rewind(struct tmt_output *output, uint64_t position, struct tmt_error *err);

/* Writes all of a stream into the file, which is empty, and counts that as progress. */
int tmt_output_copy(struct tmt_output *output, struct tmt_stream *stream, struct tmt_error *err);
