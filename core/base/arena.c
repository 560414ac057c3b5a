#include "base/arena.h"

#include <stdarg.h>
#include <stdio.h>

struct tmt_arena_chunk {
	struct tmt_arena_chunk *next;
	size_t used;
	size_t capacity;
	char bytes[];
};

void tmt_arena_free(struct tmt_arena *arena)
{
	while (arena->chunks) {
		struct tmt_arena_chunk *next = arena->chunks->next;
		free(arena->chunks);
		arena->chunks = next;
	}
}

void *tmt_arena_alloc(struct tmt_arena *arena, size_t count, size_t size)
{
	size_t len;
	if (__builtin_mul_overflow(count, size, &len) || len > SIZE_MAX / 2)
		return NULL;
	len = tmt_round_up(len, 8);

	struct tmt_arena_chunk *chunk = arena->chunks;
	if (!chunk || len > chunk->capacity - chunk->used) {
		size_t usual = chunk ? tmt_min(2 * chunk->capacity, TMT_MIB) : TMT_KIB;
		size_t capacity = tmt_max(len, usual);
		chunk = calloc(1, sizeof(*chunk) + capacity);
		if (!chunk)
			return NULL;
		chunk->capacity = capacity;
		chunk->next = arena->chunks;
		arena->chunks = chunk;
	}
	chunk->used += len;
	return chunk->bytes + chunk->used - len;
}

void *tmt_arena_dup(struct tmt_arena *arena, const void *bytes, size_t size)
{
	void *copy = tmt_arena_alloc(arena, size, 1);
	return copy && size > 0 ? memcpy(copy, bytes, size) : copy;
}

struct tmt_span tmt_arena_copy(struct tmt_arena *arena, struct tmt_span span)
{
	char *bytes = tmt_arena_alloc(arena, span.len + 1, 1);
	if (!bytes)
		return TMT_NO_SPAN;
	if (span.len > 0)
		memcpy(bytes, span.bytes, span.len);
	return (struct tmt_span){ bytes, span.len };
}

const char *tmt_arena_printf(struct tmt_arena *arena, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	int len = vsnprintf(NULL, 0, format, args);
	va_end(args);
	char *text = len < 0 ? NULL : tmt_arena_alloc(arena, (size_t)len + 1, 1);
	va_start(args, format);
	if (text)
		vsnprintf(text, (size_t)len + 1, format, args);
	va_end(args);
	return text;
}

void tmt_arena_absorb(struct tmt_arena *arena, struct tmt_arena *from)
{
	struct tmt_arena_chunk **last = &from->chunks;
	while (*last)
		last = &(*last)->next;
	*last = arena->chunks;
	arena->chunks = TMT_TAKE(from->chunks);
}
