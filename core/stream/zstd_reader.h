/* Decodes a plain zstd stream, of any number of frames, from front to back. Not thread-safe.
 *
 * All of libzstd's state lives in one workspace of ours, so a copy of that workspace is a point
 * from which decoding can be resumed. */
#pragma once

#include "stream/stream.h"

/* What a copy of the workspace must be kept with. */
struct tmt_zstd_position {
	uint64_t consumed, produced;
	bool in_frame;
};

struct tmt_zstd_reader {
	struct tmt_stream *stored; /* borrowed */
	struct tmt_zstd_position at;
	bool saw_checksum;

	/* Mapped when a frame needs it. Copies are void once `workspace_size` has changed. */
	void *workspace;
	size_t workspace_size;

	bool is_charged;
	struct ZSTD_DCtx_s *context;
	uint8_t *input;
	uint64_t input_start;
	size_t input_len;
};

void tmt_zstd_reader_free(struct tmt_zstd_reader *reader);

/* Decodes up to `len` bytes; fewer only at the end of the stream. After a failure, rewind. */
int tmt_zstd_reader_read(struct tmt_zstd_reader *reader, void *out, size_t len, size_t *got,
			 struct tmt_error *err);

/* Goes back to the start, and gives up the workspace's memory until it is next used. */
void tmt_zstd_reader_rewind(struct tmt_zstd_reader *reader);

/* Continues from `position`, once the caller has put back the workspace that went with it. */
void tmt_zstd_reader_resume(struct tmt_zstd_reader *reader, struct tmt_zstd_position position);

/* The decoded size of a stream, found by decoding all of it. */
int tmt_zstd_measure(struct tmt_stream *stored, uint64_t *size, struct tmt_error *err);
