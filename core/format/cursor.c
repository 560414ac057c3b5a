#include "format/cursor.h"

#include "base/units.h"

void tmt_cursor_close(struct tmt_cursor *cursor)
{
	tmt_stream_unref(TMT_TAKE(cursor->stream));
}

int tmt_cursor_open_part(struct tmt_cursor *cursor, struct tmt_runtime *runtime,
			 const struct tmt_part *part, struct tmt_error *err)
{
	cursor->err = err;
	return tmt_part_open(runtime, part, &cursor->stream, err);
}

int tmt_cursor_open(struct tmt_cursor *cursor, const struct tmt_format_input *input,
		    struct tmt_error *err)
{
	struct tmt_part whole = tmt_part_of_range(input->source, 0, input->size);
	return tmt_cursor_open_part(cursor, input->runtime, &whole, err);
}

struct tmt_span tmt_cursor_peek(struct tmt_cursor *cursor, size_t len)
{
	assert(len <= TMT_CURSOR_WINDOW);
	len = tmt_min(len, tmt_cursor_left(cursor));
	if (cursor->rc == 0 && (cursor->at < cursor->window_start ||
				cursor->at + len > cursor->window_start + cursor->window_len)) {
		cursor->window_start = cursor->at;
		cursor->window_len = tmt_min(TMT_CURSOR_WINDOW, tmt_cursor_left(cursor));
		cursor->rc = tmt_stream_read(cursor->stream, cursor->window, cursor->window_len,
					     cursor->at, cursor->err);
	}
	if (cursor->rc < 0)
		return TMT_SPAN("");
	return (struct tmt_span){ cursor->window + (cursor->at - cursor->window_start), len };
}

bool tmt_cursor_need(struct tmt_cursor *cursor, uint64_t len)
{
	if (len > tmt_cursor_left(cursor))
		tmt_cursor_fail(
			cursor,
			tmt_malformed(cursor->err,
				      "it is cut short: it ends after %s, within its header",
				      TMT_SHOW_SIZE(cursor->stream->size)));
	return cursor->rc == 0;
}

static void fail_over_limit(struct tmt_cursor *cursor)
{
	cursor->rc = tmt_fail(cursor->err, EFBIG, "its header is over the limit of 1 GiB");
}

int tmt_cursor_need_header(struct tmt_cursor *cursor, uint64_t len)
{
	if (tmt_cursor_need(cursor, len) && cursor->at + len > TMT_MAX_HEADER)
		fail_over_limit(cursor);
	return cursor->rc;
}

void tmt_cursor_read(struct tmt_cursor *cursor, void *out, size_t len)
{
	if (tmt_cursor_need(cursor, len) && len > TMT_CURSOR_WINDOW) {
		cursor->rc = tmt_stream_read(cursor->stream, out, len, cursor->at, cursor->err);
	} else if (cursor->rc == 0) {
		struct tmt_span bytes = tmt_cursor_peek(cursor, len);
		memcpy(out, bytes.bytes, bytes.len);
	}
	if (cursor->rc < 0)
		memset(out, 0, len);
	else
		cursor->at += len;
}

uint64_t tmt_cursor_number(struct tmt_cursor *cursor, size_t width)
{
	uint8_t bytes[8] = { 0 };
	uint64_t number = 0;
	tmt_cursor_read(cursor, bytes, width);
	for (size_t i = 0; i < width; i++)
		number = number << 8 | bytes[cursor->is_big_endian ? i : width - 1 - i];
	return number;
}

struct tmt_span tmt_cursor_copy(struct tmt_cursor *cursor, uint64_t len, struct tmt_arena *arena)
{
	if (tmt_cursor_need(cursor, len) && len > TMT_MAX_HEADER)
		fail_over_limit(cursor);
	char *bytes = cursor->rc == 0 ? tmt_arena_alloc(arena, len + 1, 1) : NULL;
	if (!bytes) {
		tmt_cursor_fail(cursor, tmt_fail_memory(cursor->err));
		return TMT_SPAN("");
	}
	tmt_cursor_read(cursor, bytes, len);
	return (struct tmt_span){ bytes, len };
}
