#include "model/expression/chunked.h"

static int open_chunked(struct tmt_runtime *runtime, const struct tmt_part *part,
			struct tmt_stream **out, struct tmt_error *err)
{
	return tmt_chunks_open(runtime, part->expression->data, part->source, out, err);
}

const struct tmt_chunks *tmt_part_chunks(const struct tmt_part *part)
{
	return part->expression && part->expression->open == open_chunked ? part->expression->data :
									    NULL;
}

/* False if it is larger than a file can be, or would be without its empty axes. */
static bool measure(const uint64_t *shape, size_t rank, uint64_t element_size, uint64_t *size)
{
	bool is_empty = false;
	*size = element_size;
	for (size_t axis = 0; axis < rank; axis++) {
		is_empty |= shape[axis] == 0;
		if (__builtin_mul_overflow(*size, shape[axis] ?: 1, size) || *size > INT64_MAX)
			return false;
	}
	*size = is_empty ? 0 : *size;
	return true;
}

/* Replaces a pointer, unless it is NULL, by one to a copy. False without memory. */
#define KEEP(arena, pointer, size) (!(pointer) || ((pointer) = tmt_arena_dup(arena, pointer, size)))

int tmt_chunked_part(struct tmt_fileset *files, const struct tmt_dtype *dtype,
		     struct tmt_chunks chunks, struct tmt_part *out, struct tmt_error *err)
{
	uint64_t size, chunk_size = 1;
	chunks.element_size = chunks.element_size ?: dtype->bits / 8;
	if (chunks.element_size == 0 || chunks.element_size > TMT_MAX_ELEMENT)
		return tmt_fail(err, ENOTSUP, "chunks of %s cannot be joined", dtype->name);
	if (!measure(chunks.shape, chunks.rank, chunks.element_size, &size) ||
	    (chunks.chunk_shape &&
	     !measure(chunks.chunk_shape, chunks.rank, chunks.element_size, &chunk_size)))
		return tmt_malformed(err, "its size overflows 64 bits");
	if (size > 0 && chunk_size == 0)
		return tmt_malformed(err, "its chunks are empty");
	if (!chunks.chunk_shape)
		TMT_TRY(tmt_boxes_arrange(&chunks, err));
	files->has_unseen_files |= chunks.chunk_shape != NULL;

	struct tmt_arena *arena = &files->arena;
	struct tmt_expression expression = { open_chunked, &chunks, .adds_check = true };
	*out = (struct tmt_part){ .name = TMT_DATA,
				  .dtype = dtype,
				  .size = size,
				  .source = &files->source,
				  .stored_size = size,
				  .foreign_encoding = TMT_SPAN("chunks") };
	if (!KEEP(arena, chunks.shape, chunks.rank * sizeof(uint64_t)) ||
	    !KEEP(arena, chunks.chunk_shape, chunks.rank * sizeof(uint64_t)) ||
	    !KEEP(arena, chunks.boxes, chunks.box_count * sizeof(struct tmt_box)) ||
	    !KEEP(arena, chunks.fill, chunks.element_size) ||
	    !(out->expression = tmt_expression_copy(arena, expression, sizeof(chunks))))
		return tmt_fail_memory(err);
	return 0;
}
