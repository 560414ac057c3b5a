#include "source/memory.h"

/* The bytes follow the struct. */
static int memory_read(struct tmt_source *source, void *out, size_t len, uint64_t offset,
		       struct tmt_error *err)
{
	assert(tmt_within(offset, len, source->size));
	memcpy(out, (const char *)(source + 1) + offset, len);
	return 0;
}

static const struct tmt_source_ops memory_ops = { .read = memory_read };

struct tmt_source *tmt_memory_source_new(struct tmt_span bytes)
{
	struct tmt_source *source = malloc(sizeof(*source) + bytes.len);
	if (!source)
		return NULL;
	tmt_source_init(source, &memory_ops, "the header", bytes.len);
	memcpy(source + 1, bytes.bytes, bytes.len);
	return source;
}
