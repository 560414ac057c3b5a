#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>

void tmt_buffer_free(struct tmt_buffer *buffer)
{
	free(buffer->bytes);
	*buffer = (struct tmt_buffer){ 0 };
}

/* One spare byte is kept for the NUL of tmt_buffer_string(). */
static bool grow(struct tmt_buffer *buffer, size_t len)
{
	buffer->failed |= len > SIZE_MAX / 4 - buffer->len;
	if (buffer->failed)
		return false;
	size_t capacity = tmt_max(buffer->len + len + 1, tmt_max(2 * buffer->capacity, 64));
	char *bytes = realloc(buffer->bytes, capacity);
	buffer->failed = !bytes;
	if (bytes) {
		buffer->bytes = bytes;
		buffer->capacity = capacity;
	}
	return bytes;
}

TMT_INLINE void *extend(struct tmt_buffer *buffer, size_t len)
{
	bool has_room = buffer->bytes && !buffer->failed && len < buffer->capacity - buffer->len;
	if (!has_room && !grow(buffer, len))
		return NULL;
	buffer->len += len;
	return buffer->bytes + buffer->len - len;
}

void *tmt_buffer_extend(struct tmt_buffer *buffer, size_t len)
{
	return extend(buffer, len);
}

void tmt_buffer_add(struct tmt_buffer *buffer, const void *bytes, size_t len)
{
	void *room = extend(buffer, len);
	if (room && len > 0)
		memcpy(room, bytes, len);
}

void tmt_buffer_add_byte(struct tmt_buffer *buffer, unsigned byte)
{
	uint8_t *room = extend(buffer, 1);
	if (room)
		*room = (uint8_t)byte;
}

void tmt_buffer_add_span(struct tmt_buffer *buffer, struct tmt_span span)
{
	tmt_buffer_add(buffer, span.bytes, span.len);
}

void tmt_buffer_add_string(struct tmt_buffer *buffer, const char *string)
{
	tmt_buffer_add(buffer, string, strlen(string));
}

void tmt_buffer_add_u64(struct tmt_buffer *buffer, uint64_t number)
{
	char digits[TMT_U64_DIGITS];
	tmt_buffer_add(buffer, digits, tmt_write_u64(digits, number));
}

void tmt_buffer_printf(struct tmt_buffer *buffer, const char *format, ...)
{
	char brief[128];
	va_list args;
	va_start(args, format);
	size_t len = (size_t)vsnprintf(brief, sizeof(brief), format, args);
	va_end(args);
	if (len < sizeof(brief)) {
		tmt_buffer_add(buffer, brief, len);
		return;
	}

	char *room = tmt_buffer_extend(buffer, len);
	if (!room)
		return;
	va_start(args, format);
	vsnprintf(room, len + 1, format, args);
	va_end(args);
}

void tmt_buffer_add_escaped(struct tmt_buffer *buffer, struct tmt_span span)
{
	while (span.len > 0) {
		size_t plain = tmt_utf8_printable_prefix(span);
		tmt_buffer_add(buffer, span.bytes, plain);
		if (plain < span.len)
			tmt_buffer_printf(buffer, "%%%02X", (uint8_t)span.bytes[plain++]);
		span = tmt_span_after(span, plain);
	}
}

void tmt_buffer_resize(struct tmt_buffer *buffer, size_t len)
{
	if (len <= buffer->len) {
		buffer->len = len;
		return;
	}
	size_t added = len - buffer->len;
	void *room = tmt_buffer_extend(buffer, added);
	if (room)
		memset(room, 0, added);
}

const char *tmt_buffer_string(struct tmt_buffer *buffer)
{
	if (!buffer->bytes || buffer->failed)
		return "";
	buffer->bytes[buffer->len] = '\0';
	return buffer->bytes;
}

void tmt_buffer_sort(struct tmt_buffer *buffer, size_t item_size,
		     int (*compare)(const void *, const void *))
{
	if (buffer->len > item_size)
		qsort(buffer->bytes, buffer->len / item_size, item_size, compare);
}
