/* An arena packs its allocations tightly, which hides an overrun from AddressSanitizer. The linker
 * sends them through here, to put forbidden bytes behind each. */
#include "base/arena.h"

#include <sanitizer/asan_interface.h>

enum { GUARD = 16 };

void *__real_tmt_arena_alloc(struct tmt_arena *arena, size_t count, size_t size);
void *__wrap_tmt_arena_alloc(struct tmt_arena *arena, size_t count, size_t size);
struct tmt_span __wrap_tmt_arena_copy(struct tmt_arena *arena, struct tmt_span span);

void *__wrap_tmt_arena_alloc(struct tmt_arena *arena, size_t count, size_t size)
{
	size_t len;
	if (__builtin_mul_overflow(count, size, &len) || len > SIZE_MAX / 2)
		return NULL;
	char *bytes = __real_tmt_arena_alloc(arena, len + GUARD, 1);
	if (bytes)
		ASAN_POISON_MEMORY_REGION(bytes + len, GUARD);
	return bytes;
}

struct tmt_span __wrap_tmt_arena_copy(struct tmt_arena *arena, struct tmt_span span)
{
	char *bytes = __wrap_tmt_arena_alloc(arena, span.len + 1, 1);
	if (bytes && span.len > 0)
		memcpy(bytes, span.bytes, span.len);
	return (struct tmt_span){ bytes, bytes ? span.len : 0 };
}
