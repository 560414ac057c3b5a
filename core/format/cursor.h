/* Buffered reading of a header whose end is found only by walking it. A failure is sticky: later
 * reads give zeros, so check `rc` wherever a loop could go on or a value is about to be trusted. */
#pragma once

#include "format/reader.h"

enum { TMT_CURSOR_WINDOW = 32 * 1024 };

struct tmt_cursor {
	struct tmt_stream *stream;
	uint64_t at; /* may be set to anywhere within the stream */
	bool is_big_endian;
	int rc;
	struct tmt_error *err;

	uint64_t window_start;
	size_t window_len;
	char window[TMT_CURSOR_WINDOW];
};

void tmt_cursor_close(struct tmt_cursor *cursor);
#define TMT_CURSOR(name) TMT_CLEANUP(tmt_cursor_close) struct tmt_cursor name = { 0 }

/* Reads a part's bytes, or those of the whole input. */
int tmt_cursor_open_part(struct tmt_cursor *cursor, struct tmt_runtime *runtime,
			 const struct tmt_part *part, struct tmt_error *err);
int tmt_cursor_open(struct tmt_cursor *cursor, const struct tmt_format_input *input,
		    struct tmt_error *err);

static inline uint64_t tmt_cursor_left(const struct tmt_cursor *cursor)
{
	return cursor->stream->size - cursor->at;
}

/* The next `len` bytes, at most a window's, or as many as are left; valid until the next call. */
struct tmt_span tmt_cursor_peek(struct tmt_cursor *cursor, size_t len);

/* Fails unless so many bytes are left. Returns whether all is well. */
bool tmt_cursor_need(struct tmt_cursor *cursor, uint64_t len);

/* Also fails if they end past the limit on headers, for one at offset 0. Returns `rc`. */
int tmt_cursor_need_header(struct tmt_cursor *cursor, uint64_t len);

void tmt_cursor_read(struct tmt_cursor *cursor, void *out, size_t len);
uint64_t tmt_cursor_number(struct tmt_cursor *cursor, size_t width);

/* Copies bytes into an arena, within the limit on headers. Empty after a failure. */
struct tmt_span tmt_cursor_copy(struct tmt_cursor *cursor, uint64_t len, struct tmt_arena *arena);

/* Makes a failure stick, unless one has already: tmt_cursor_fail(c, tmt_malformed(c->err, ...)). */
#define tmt_cursor_fail(cursor, failure) ((cursor)->rc = (cursor)->rc ? (cursor)->rc : (failure))
