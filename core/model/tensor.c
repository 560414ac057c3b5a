#include "model/tensor.h"

/* Adds up lengths while `next` is NULL, and copies afterwards. */
struct copier {
	char *next;
	size_t total;
};

static void copy_span(struct copier *copier, struct tmt_span *span)
{
	copier->total += span->len;
	if (!copier->next || !span->bytes)
		return;
	span->bytes = memcpy(copier->next, span->bytes, span->len);
	copier->next += span->len;
}

static void copy_spans(struct copier *copier, struct tmt_tensor *tensor)
{
	copy_span(copier, &tensor->key);
	copy_span(copier, &tensor->name);
	copy_span(copier, &tensor->path);
	copy_span(copier, &tensor->layout);
	copy_span(copier, &tensor->native_layout);
	copy_span(copier, &tensor->attributes);
	copy_span(copier, &tensor->native);
	TMT_FOR_PARTS(part, tensor) {
		copy_span(copier, &part->name);
		copy_span(copier, &part->foreign_type);
		copy_span(copier, &part->foreign_encoding);
		copy_span(copier, &part->bases);
		copy_span(copier, &part->digest);
		copy_span(copier, &part->fault);
		copy_span(copier, &part->native);
	}
}

struct tmt_tensor *tmt_tensor_copy(const struct tmt_tensor *tensor)
{
	struct tmt_tensor head = *tensor;
	struct copier copier = { 0 };
	copy_spans(&copier, &head);
	struct tmt_tensor_copy *owner =
		malloc(sizeof(*owner) + head.part_count * sizeof(*head.parts) +
		       head.rank * sizeof(*head.shape) + copier.total);
	if (!owner)
		return NULL;

	*owner = (struct tmt_tensor_copy){ .references = 1, .tensor = head };
	struct tmt_tensor *copy = &owner->tensor;
	copy->owner = owner;
	copy->parts = (struct tmt_part *)(owner + 1);
	for (size_t i = 0; i < head.part_count; i++)
		copy->parts[i] = head.parts[i];
	uint64_t *shape = (uint64_t *)(copy->parts + head.part_count);
	for (size_t i = 0; i < head.rank; i++)
		shape[i] = head.shape[i];
	copy->shape = shape;
	copier.next = (char *)(shape + head.rank);
	copy_spans(&copier, copy);
	return copy;
}

struct tmt_tensor *tmt_tensor_of_part(const struct tmt_part *part, const struct tmt_tensor *whole)
{
	struct tmt_part data = *part;
	uint64_t count = tmt_part_count(part);
	data.name = TMT_DATA;
	return tmt_tensor_copy(&(struct tmt_tensor){
		.layout = TMT_DENSE,
		.shape = &count,
		.rank = 1,
		.parts = &data,
		.part_count = 1,
		.time_kind = whole ? whole->time_kind : TMT_TIME_UNKNOWN,
		.mtime = whole ? whole->mtime : 0,
	});
}

const struct tmt_tensor *tmt_tensor_ref(const struct tmt_tensor *tensor)
{
	if (tensor && tensor->owner)
		tensor->owner->references++;
	return tensor;
}

void tmt_tensor_unref(const struct tmt_tensor *tensor)
{
	if (tensor && tensor->owner && --tensor->owner->references == 0)
		free(tensor->owner);
}

struct tmt_part tmt_part_of_range(struct tmt_source *source, uint64_t offset, uint64_t size)
{
	return (struct tmt_part){
		.dtype = tmt_u8,
		.size = size,
		.source = source,
		.offset = offset,
		.stored_size = size,
		.encoding = &tmt_encoding_raw,
	};
}

const struct tmt_expression *tmt_expression_copy(struct tmt_arena *arena,
						 struct tmt_expression expression, size_t data_size)
{
	if (data_size > 0 && !(expression.data = tmt_arena_dup(arena, expression.data, data_size)))
		return NULL;
	expression.inputs = tmt_arena_dup(arena, expression.inputs,
					  expression.input_count * sizeof(struct tmt_part *));
	return expression.inputs ? tmt_arena_dup(arena, &expression, sizeof(expression)) : NULL;
}

bool tmt_tensor_is_file(const struct tmt_tensor *tensor)
{
	return tensor->part_count == 1 && tmt_span_equal(tensor->parts[0].name, TMT_DATA);
}

const struct tmt_part *tmt_tensor_part(const struct tmt_tensor *tensor, const char *name)
{
	TMT_FOR_PARTS(part, tensor)
		if (tmt_span_is(part->name, name))
			return part;
	return NULL;
}

bool tmt_tensor_count(const struct tmt_tensor *tensor, uint64_t *elements)
{
	*elements = 1;
	for (size_t i = 0; i < tensor->rank; i++)
		if (__builtin_mul_overflow(*elements, tensor->shape[i], elements))
			return false;
	return true;
}

struct tmt_span tmt_tensor_fault(const struct tmt_tensor *tensor)
{
	TMT_FOR_PARTS(part, tensor)
		if (part->fault.bytes)
			return part->fault;
	return TMT_NO_SPAN;
}

uint64_t tmt_tensor_size(const struct tmt_tensor *tensor)
{
	uint64_t size = 0;
	TMT_FOR_PARTS(part, tensor)
		size += part->size;
	return size;
}

uint64_t tmt_tensor_stored_size(const struct tmt_tensor *tensor)
{
	uint64_t size = 0;
	TMT_FOR_PARTS(part, tensor)
		size += part->stored_size;
	return size;
}

void tmt_tensor_add_shape(struct tmt_buffer *out, const struct tmt_tensor *tensor)
{
	tmt_buffer_add_byte(out, '[');
	for (size_t i = 0; i < tensor->rank; i++) {
		if (i > 0)
			tmt_buffer_add_byte(out, ',');
		tmt_buffer_add_u64(out, tensor->shape[i]);
	}
	tmt_buffer_add_byte(out, ']');
}

struct tmt_span tmt_part_type_name(const struct tmt_part *part)
{
	return part->foreign_type.bytes ? part->foreign_type : tmt_span_of(part->dtype->name);
}

struct tmt_span tmt_part_encoding_name(const struct tmt_part *part)
{
	if (part->encoding == &tmt_encoding_raw && part->source && part->source->wrapper)
		return tmt_span_of(part->source->wrapper);
	return part->encoding ? tmt_span_of(part->encoding->name) : part->foreign_encoding;
}

uint64_t tmt_part_count(const struct tmt_part *part)
{
	uint64_t count;
	bool countable =
		!part->foreign_type.bytes && tmt_dtype_count(part->dtype, part->size, &count);
	return countable ? count : part->size;
}
