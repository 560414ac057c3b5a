#include "model/array.h"

#include "model/expression/strided.h"

void tmt_array_pack(struct tmt_array *array, bool is_fortran)
{
	uint64_t step = 1;
	for (size_t i = 0; i < array->rank; i++) {
		size_t axis = is_fortran ? i : array->rank - 1 - i;
		array->steps[axis] = step;
		step *= array->shape[axis];
	}
}

/* The array's size, and how many bytes it spans. False on overflow. */
static bool measure(const struct tmt_array *array, uint64_t *size, uint64_t *span, bool *is_packed)
{
	uint64_t count = 1, reach = 1, width = array->dtype->bits / 8, step;
	bool overflows = false;
	*is_packed = true;
	for (size_t axis = array->rank; axis-- > 0;) {
		if (array->shape[axis] == 0) {
			*size = *span = 0;
			return *is_packed = true;
		}
		*is_packed &= array->shape[axis] == 1 || array->steps[axis] == count;
		overflows |=
			__builtin_mul_overflow(array->shape[axis] - 1, array->steps[axis], &step) ||
			__builtin_add_overflow(reach, step, &reach) ||
			__builtin_mul_overflow(count, array->shape[axis], &count);
	}
	return !overflows && !__builtin_mul_overflow(count, width, size) &&
	       !__builtin_mul_overflow(reach, width, span);
}

int tmt_array_to_part(struct tmt_model *model, const struct tmt_array *array, struct tmt_part *part,
		      struct tmt_error *err)
{
	uint64_t size = 0, span = 0;
	bool is_packed;
	if (!measure(array, &size, &span, &is_packed))
		return tmt_malformed(err, "its size overflows 64 bits");
	struct tmt_strided within = { .whole_size = part->size,
				      .start = size ? array->start : 0,
				      .span = span };
	if (!tmt_within(within.start, span, part->size))
		return tmt_malformed(err, "it reaches past the %" PRIu64 " bytes that hold it",
				     part->size);

	/* Each half of a complex number is a word of its own. */
	bool is_complex = tmt_span_starts(tmt_span_of(array->dtype->name), "complex");
	uint8_t width = (uint8_t)(array->dtype->bits / (is_complex ? 16 : 8));
	bool conjugates = is_complex && array->conjugate;
	if (array->negate && !is_complex && !strchr("fb", array->dtype->name[0]))
		return tmt_malformed(err, "it is an integer tensor that is marked as negated");
	part->dtype = array->dtype;
	part->size = size;
	part->words = (struct tmt_word_change){
		.width = width,
		.reverses = array->is_big_endian && width > 1,
		.negates = { array->negate, array->negate != conjugates },
	};
	if (part->encoding == &tmt_encoding_raw) {
		part->offset += within.start;
		part->stored_size = within.whole_size = span;
		within.start = 0;
	}
	if (is_packed && size == within.whole_size)
		return 0;

	if (!is_packed)
		within.strides = (struct tmt_strides){ array->dtype->bits / 8, array->rank,
						       array->shape, array->steps };
	return tmt_part_set_strided(part, within, &model->arena, err);
}

int tmt_array_open(struct tmt_runtime *runtime, const struct tmt_array *array, struct tmt_part part,
		   struct tmt_stream **out, struct tmt_error *err)
{
	TMT_AUTOMODEL struct tmt_model *scratch = tmt_model_new();
	if (!scratch)
		return tmt_fail_memory(err);
	TMT_TRY(tmt_array_to_part(scratch, array, &part, err));
	return tmt_part_open(runtime, &part, out, err);
}

int tmt_model_add_copy(struct tmt_model *model, const struct tmt_tensor *tensor,
		       struct tmt_error *err)
{
	struct tmt_tensor copy = *tensor;
	copy.key = tmt_arena_copy(&model->arena, tensor->key);
	copy.shape =
		tmt_arena_dup(&model->arena, tensor->shape, tensor->rank * sizeof(*tensor->shape));
	copy.parts = tmt_arena_dup(&model->arena, tensor->parts,
				   tensor->part_count * sizeof(*tensor->parts));
	if (tensor->attributes.bytes)
		copy.attributes = tmt_arena_copy(&model->arena, tensor->attributes);
	if (!copy.key.bytes || !copy.shape || !copy.parts ||
	    (tensor->attributes.bytes && !copy.attributes.bytes))
		return tmt_fail_memory(err);
	return tmt_model_add(model, &copy, err);
}

int tmt_model_add_file(struct tmt_model *model, struct tmt_span name, const uint64_t *shape,
		       size_t rank, struct tmt_part part, struct tmt_error *err)
{
	part.name = TMT_DATA;
	struct tmt_tensor tensor = {
		.key = name,
		.layout = TMT_DENSE,
		.shape = shape,
		.rank = rank,
		.parts = &part,
		.part_count = 1,
	};
	return tmt_model_add_copy(model, &tensor, err);
}
