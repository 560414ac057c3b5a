/* Many small allocations that are freed together. Not thread-safe. */
#pragma once

#include "base/span.h"

struct tmt_arena {
	struct tmt_arena_chunk *chunks;
};

void tmt_arena_free(struct tmt_arena *arena);
#define TMT_ARENA(name) TMT_CLEANUP(tmt_arena_free) struct tmt_arena name = { 0 }

/* Zeroed room for `count` items, aligned to 8 bytes, or NULL. */
void *tmt_arena_alloc(struct tmt_arena *arena, size_t count, size_t size);

/* A copy of `size` bytes, aligned to 8, or NULL. */
void *tmt_arena_dup(struct tmt_arena *arena, const void *bytes, size_t size);

/* A NUL-terminated copy, or an absent span if memory ran out. */
struct tmt_span tmt_arena_copy(struct tmt_arena *arena, struct tmt_span span);

/* A formatted string, or NULL. */
const char *tmt_arena_printf(struct tmt_arena *arena, const char *format, ...) TMT_PRINTF(2, 3);

/* Moves all that `from` holds into `arena`. */
void tmt_arena_absorb(struct tmt_arena *arena, struct tmt_arena *from);
