/* Random access to independent frames of one decoded size, followed by a table of their stored
 * sizes. Seekable zstd, planes and deltas are all laid out so. */
#pragma once

#include "base/buffer.h"
#include "stream/stream.h"

/* Decodes one frame, which must give exactly `size` bytes. Thread-safe. */
typedef int tmt_frame_decoder(struct tmt_span frame, void *out, size_t size, struct tmt_error *err);

/* The second ignores the frame's checksum. */
tmt_frame_decoder tmt_zstd_decode_frame, tmt_zstd_decode_unchecked;

/* Reads and checks the table. -EBADMSG if there is none, or if it does not add up to `size`. */
int tmt_seekable_open(tmt_frame_decoder *decode_frame, struct tmt_stream *stored, uint64_t size,
		      struct tmt_stream **out, struct tmt_error *err);

/* The same for frames that change the bytes of `base`, which the decoder finds in its output. */
int tmt_seekable_open_on(struct tmt_stream *base, tmt_frame_decoder *decode_frame,
			 struct tmt_stream *stored, struct tmt_stream **out, struct tmt_error *err);

/* tmt_stream_read() of any stream, for bytes that will not be read again. A range that is exactly
 * one frame is decoded straight into `out`, past the cache. */
int tmt_seekable_read_once(struct tmt_stream *stream, void *out, size_t len, uint64_t offset,
			   struct tmt_error *err);

/* Whether a stream is from tmt_seekable_open() and has checksums, judging by its first frame. */
bool tmt_seekable_has_checksums(struct tmt_stream *stream);

/* Adds the table for `size` bytes in frames of `frame_size`, where frame i ends at ends[i]. */
void tmt_seekable_add_table(struct tmt_buffer *out, const uint64_t *ends, size_t count,
			    size_t frame_size, uint64_t size);
