/* A growing run of bytes. Running out of memory is sticky: append freely, then check once. */
#pragma once

#include "base/error.h"
#include "base/span.h"

struct tmt_buffer {
	char *bytes;
	size_t len;
	size_t capacity;
	bool failed;
};

/* Frees the bytes and leaves an empty buffer. */
void tmt_buffer_free(struct tmt_buffer *buffer);
#define TMT_BUFFER(name) TMT_CLEANUP(tmt_buffer_free) struct tmt_buffer name = { 0 }

/* Adds `len` bytes for the caller to fill, or returns NULL. */
void *tmt_buffer_extend(struct tmt_buffer *buffer, size_t len);

void tmt_buffer_add(struct tmt_buffer *buffer, const void *bytes, size_t len);
void tmt_buffer_add_byte(struct tmt_buffer *buffer, unsigned byte);
void tmt_buffer_add_span(struct tmt_buffer *buffer, struct tmt_span span);
void tmt_buffer_add_string(struct tmt_buffer *buffer, const char *string);
void tmt_buffer_add_u64(struct tmt_buffer *buffer, uint64_t number); /* in decimal */
void tmt_buffer_printf(struct tmt_buffer *buffer, const char *format, ...) TMT_PRINTF(2, 3);

/* Adds a span with its control characters and invalid UTF-8 written as %XX. */
void tmt_buffer_add_escaped(struct tmt_buffer *buffer, struct tmt_span span);

/* Cuts the buffer, or pads it with zeros. */
void tmt_buffer_resize(struct tmt_buffer *buffer, size_t len);

/* The content, valid until the buffer next changes. */
static inline struct tmt_span tmt_buffer_span(const struct tmt_buffer *buffer)
{
	return (struct tmt_span){ buffer->bytes ? buffer->bytes : "", buffer->len };
}

/* The content as a C string, valid until the buffer next changes; "" after a failure. */
const char *tmt_buffer_string(struct tmt_buffer *buffer);

static inline int tmt_buffer_check(const struct tmt_buffer *buffer, struct tmt_error *err)
{
	return buffer->failed ? tmt_fail_memory(err) : 0;
}

/* A buffer also serves as an array of any one type. */
#define TMT_ITEMS(buffer, type) ((type *)(void *)(buffer)->bytes)
#define TMT_ITEM_COUNT(buffer, type) ((buffer)->len / sizeof(type))
/* The buffer must not grow during the loop. */
#define TMT_FOR_ITEMS(type, item, buffer)                                                          \
	TMT_FOR_EACH(item, TMT_ITEMS(buffer, type), TMT_ITEM_COUNT(buffer, type))
void tmt_buffer_sort(struct tmt_buffer *buffer, size_t item_size,
		     int (*compare)(const void *, const void *));
