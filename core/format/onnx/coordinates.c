/* The coordinates of a sparse tensor, axis by axis, from ONNX's indices into its flat elements. */
#include "format/onnx/onnx.h"

enum { WORD = sizeof(uint64_t), BATCH = 1024 };

struct shape {
	size_t rank;
	uint64_t sizes[TMT_MAX_RANK];
};

struct coordinates {
	struct tmt_stream stream;
	struct shape shape;
};

/* The first axis takes what is left, so that an index outside the tensor stays outside. */
static uint64_t coordinate(const struct shape *shape, size_t axis, uint64_t index)
{
	for (size_t i = shape->rank - 1; i > axis; i--)
		index /= shape->sizes[i] ?: 1;
	return axis ? index % (shape->sizes[axis] ?: 1) : index;
}

static int coordinates_read(struct tmt_stream *stream, void *out, size_t len, uint64_t offset,
			    struct tmt_error *err)
{
	const struct shape *shape = &((struct coordinates *)stream)->shape;
	struct tmt_stream *indices = stream->inputs[0];
	for (size_t done = 0, step; done < len; done += step) {
		uint8_t words[BATCH * WORD];
		uint64_t axis = (offset + done) / indices->size;
		size_t skip = (offset + done) % WORD;
		uint64_t start = (offset + done) % indices->size - skip;
		size_t size = tmt_min(indices->size - start, sizeof(words));
		TMT_TRY(tmt_stream_read(indices, words, size, start, err));
		for (uint8_t *word = words; word < words + size; word += WORD)
			tmt_store_le64(word, coordinate(shape, axis, tmt_load_le64(word)));
		step = tmt_min(size - skip, len - done);
		memcpy((char *)out + done, words + skip, step);
	}
	return 0;
}

static int open_coordinates(struct tmt_runtime *runtime, const struct tmt_part *part,
			    struct tmt_stream **out, struct tmt_error *err)
{
	static const struct tmt_stream_ops ops = { .read = coordinates_read };
	TMT_AUTOSTREAM struct tmt_stream *indices = NULL;
	TMT_TRY(tmt_part_open(runtime, part->expression->inputs[0], &indices, err));
	struct coordinates *self = calloc(1, sizeof(*self));
	if (!self)
		return tmt_fail_memory(err);
	tmt_stream_init(&self->stream, &ops, runtime, part->size);
	tmt_stream_add_input(&self->stream, indices);
	self->shape = *(const struct shape *)part->expression->data;
	*out = &self->stream;
	return 0;
}

int tmt_onnx_unravel(struct tmt_part *part, const uint64_t *sizes, size_t rank,
		     struct tmt_arena *arena, struct tmt_error *err)
{
	struct shape shape = { .rank = rank };
	memcpy(shape.sizes, sizes, rank * sizeof(*sizes));
	const struct tmt_part *input = tmt_arena_dup(arena, part, sizeof(*part));
	if (!input)
		return tmt_fail_memory(err);
	struct tmt_expression expression = { open_coordinates, &shape, &input, .input_count = 1 };
	*part = (struct tmt_part){
		.dtype = input->dtype,
		.stored_size = input->stored_size,
		.expression = tmt_expression_copy(arena, expression, sizeof(shape)),
	};
	if (__builtin_mul_overflow(input->size, rank, &part->size))
		return tmt_malformed(err, "its size overflows 64 bits");
	return part->expression ? 0 : tmt_fail_memory(err);
}
