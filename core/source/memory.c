#include "source/memory.h"

struct memory {
	struct tmt_source source;
	char bytes[];
};

static int memory_read(struct tmt_source *source, void *out, size_t len, uint64_t offset,
		       struct tmt_error *err)
{
	assert(tmt_within(offset, len, source->size));
	memcpy(out, ((struct memory *)source)->bytes + offset, len);
	return 0;
}

static const struct tmt_source_ops memory_ops = { .read = memory_read };

struct tmt_source *tmt_memory_source_new(struct tmt_span bytes)
{
	struct memory *memory = malloc(sizeof(*memory) + bytes.len);
	if (!memory)
		return NULL;
	tmt_source_init(&memory->source, &memory_ops, "the header", bytes.len);
	memcpy(memory->bytes, bytes.bytes, bytes.len);
	return &memory->source;
}
