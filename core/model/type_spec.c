#include "model/type_spec.h"

#include "model/attributes.h"
#include "model/block_type.h"
#include "model/layout.h"

void tmt_type_spec_of(const struct tmt_tensor *tensor, struct tmt_type_spec *out)
{
	bool is_file = tmt_tensor_is_file(tensor);
	out->dtype = is_file ? tensor->parts[0].dtype : tmt_u8;
	out->foreign_type = is_file ? tensor->parts[0].foreign_type : TMT_NO_SPAN;
	out->layout = tensor->layout;
	out->native_layout = tensor->native_layout;
	out->rank = tensor->rank;
	for (size_t i = 0; i < tensor->rank; i++)
		out->shape[i] = tensor->shape[i];
	if (tensor->inferred_axis)
		out->shape[tensor->inferred_axis - 1] = TMT_INFERRED;
	out->is_requested = false;
	bool follows_size = is_file && tensor->rank == 1 && !tensor->inferred_axis &&
			    tmt_span_equal(tensor->layout, TMT_DENSE) &&
			    tensor->shape[0] == tmt_part_count(tensor->parts);
	out->has_shape = tensor->layout.bytes && !follows_size;
}

static void move_span(struct tmt_span *span, char **room)
{
	if (span->bytes)
		span->bytes = memcpy(*room, span->bytes, span->len);
	*room += span->len;
}

struct tmt_type_spec *tmt_type_spec_clone(const struct tmt_type_spec *type)
{
	struct tmt_type_spec *clone = malloc(sizeof(*clone) + type->foreign_type.len +
					     type->layout.len + type->native_layout.len);
	if (!clone)
		return NULL;
	char *room = (char *)(clone + 1);
	*clone = *type;
	move_span(&clone->foreign_type, &room);
	move_span(&clone->layout, &room);
	move_span(&clone->native_layout, &room);
	return clone;
}

bool tmt_type_spec_is_plain(const struct tmt_type_spec *type)
{
	return type->dtype == tmt_u8 && !type->foreign_type.bytes && !type->has_shape &&
	       tmt_span_equal(type->layout, TMT_DENSE);
}

bool tmt_type_spec_infers(const struct tmt_type_spec *type)
{
	for (size_t i = 0; type->has_shape && i < type->rank; i++)
		if (type->shape[i] == TMT_INFERRED)
			return true;
	return false;
}

uint64_t tmt_type_spec_row_size(const struct tmt_type_spec *type)
{
	size_t axis = 0;
	while (type->has_shape && axis < type->rank && type->shape[axis] == 1)
		axis++;
	if (!type->has_shape || axis == type->rank || type->shape[axis] != TMT_INFERRED)
		return 0;
	uint64_t elements, size;
	const struct tmt_tensor row = { .shape = type->shape + axis + 1,
					.rank = type->rank - axis - 1 };
	const struct tmt_block_type *blocks = tmt_block_type_of(type->layout);
	if (!tmt_tensor_count(&row, &elements) || elements > UINT32_MAX * UINT64_C(1024))
		return 0;
	if (blocks)
		return elements % blocks->elements ? 0 :
						     elements / blocks->elements * blocks->bytes;
	if (!tmt_span_equal(type->layout, TMT_DENSE) || type->foreign_type.bytes)
		return 0;
	while (elements * type->dtype->bits % 8)
		elements *= 2;
	return tmt_dtype_size(type->dtype, elements, &size) ? size : 0;
}

struct tmt_span tmt_type_spec_type_name(const struct tmt_type_spec *type)
{
	return type->foreign_type.bytes ? type->foreign_type : tmt_span_of(type->dtype->name);
}

void tmt_type_spec_add_shape(struct tmt_buffer *out, const struct tmt_type_spec *type)
{
	tmt_buffer_add_string(out, type->has_shape ? "[" : "[-1");
	for (size_t i = 0; type->has_shape && i < type->rank; i++) {
		tmt_buffer_add_string(out, i > 0 ? "," : "");
		if (type->shape[i] == TMT_INFERRED)
			tmt_buffer_add_string(out, "-1");
		else
			tmt_buffer_add_u64(out, type->shape[i]);
	}
	tmt_buffer_add_byte(out, ']');
}

void tmt_type_spec_add_text(struct tmt_buffer *out, const struct tmt_type_spec *type)
{
	tmt_buffer_add_span(out, tmt_type_spec_type_name(type));
	tmt_buffer_add_byte(out, ' ');
	tmt_type_spec_add_shape(out, type);
	tmt_buffer_add_byte(out, ' ');
	tmt_buffer_add_span(out, type->layout);
}

void tmt_tensor_builder_free(struct tmt_tensor_builder *builder)
{
	tmt_buffer_free(&builder->attributes);
}

static int set_number(struct tmt_tensor *tensor, struct tmt_buffer *storage, const char *key,
		      uint64_t number, struct tmt_error *err)
{
	TMT_BUFFER(value);
	tmt_cbor_add_uint(&value, number);
	return tmt_attributes_update(&tensor->attributes, storage, key, &value, err);
}

/* Parameters arrive as text, through xattrs. `storage` holds the attributes if they change. */
static int type_parameters(struct tmt_tensor *tensor, struct tmt_buffer *storage,
			   struct tmt_error *err)
{
	for (const struct tmt_layout_parameter *parameter = tmt_layout_parameters(tensor->layout);
	     parameter->key; parameter++) {
		const char example = (char)(parameter->kind << 5); /* 0, or an empty map */
		struct tmt_span text;
		TMT_BUFFER(value);
		if (!tmt_cbor_text(tmt_cbor_get(tensor->attributes, parameter->key), &text))
			continue;
		int rc = tmt_attribute_parse(&value, text, (struct tmt_span){ &example, 1 }, err);
		/* What does not parse stays text, and the layout's check says what is lacking. */
		if (rc == -EINVAL)
			continue;
		TMT_TRY(rc);
		TMT_TRY(tmt_attributes_update(&tensor->attributes, storage, parameter->key, &value,
					      err));
	}
	const struct tmt_block_type *blocks = tmt_block_type_of(tensor->layout);
	if (!blocks)
		return 0;
	TMT_TRY(set_number(tensor, storage, "elems_per_block", blocks->elements, err));
	return set_number(tensor, storage, "block_bytes", blocks->bytes, err);
}

/* How many elements a tensor's bytes hold, where the bytes alone tell. */
static bool count_elements(const struct tmt_tensor *tensor, uint64_t *count)
{
	const struct tmt_block_type *blocks = tmt_block_type_of(tensor->layout);
	if (!tmt_tensor_is_file(tensor))
		return false;
	if (blocks)
		return !__builtin_mul_overflow(tensor->parts[0].size / blocks->bytes,
					       blocks->elements, count);
	*count = tmt_part_count(tensor->parts);
	return tmt_span_equal(tensor->layout, TMT_DENSE);
}

static int resolve_shape(const struct tmt_type_spec *type, struct tmt_tensor *tensor,
			 uint64_t *shape, struct tmt_error *err)
{
	uint64_t *inferred = type->has_shape ? NULL : shape, known, total;
	tensor->rank = type->has_shape ? type->rank : 1;
	tensor->shape = shape;
	tensor->inferred_axis = 0;
	for (size_t i = 0; type->has_shape && i < type->rank; i++) {
		shape[i] = type->shape[i];
		if (shape[i] != TMT_INFERRED)
			continue;
		inferred = &shape[i];
		tensor->inferred_axis = (uint8_t)(i + 1);
	}
	if (!inferred)
		return 0;
	*inferred = 1;
	if (!count_elements(tensor, &total) || !tmt_tensor_count(tensor, &known) || known == 0)
		return tmt_malformed(err, "it needs a shape with every dimension given");
	*inferred = total / known;
	return 0;
}

static bool same_geometry(const struct tmt_tensor *a, const struct tmt_tensor *b)
{
	if (!tmt_span_equal(a->layout, b->layout) || a->rank != b->rank ||
	    a->part_count != b->part_count)
		return false;
	for (size_t i = 0; i < a->rank; i++)
		if (a->shape[i] != b->shape[i])
			return false;
	TMT_FOR_PARTS(x, a) {
		const struct tmt_part *y = b->parts;
		while (y < b->parts + b->part_count && !tmt_span_equal(x->name, y->name))
			y++;
		if (y == b->parts + b->part_count || x->size != y->size || x->dtype != y->dtype)
			return false;
	}
	return true;
}

/* True for a layout or type that we do not know: only its old size tells what size is right. */
static bool has_no_size_rule(const struct tmt_tensor *tensor)
{
	bool is_dense = tmt_span_equal(tensor->layout, TMT_DENSE);
	return tmt_tensor_is_file(tensor) &&
	       (is_dense ? tensor->parts[0].foreign_type.bytes != NULL :
			   tmt_layout_allows_part(tensor->layout, TMT_SPAN("")));
}

int tmt_type_spec_fit(const struct tmt_type_spec *type, const struct tmt_tensor *before,
		      struct tmt_tensor_builder *builder, struct tmt_error *err)
{
	struct tmt_tensor tensor = builder->tensor;
	tensor.layout = type->layout;
	tensor.native_layout = type->native_layout;
	TMT_TRY(resolve_shape(type, &tensor, builder->shape, err));
	bool is_unchanged = before && same_geometry(&tensor, before);
	if (is_unchanged && tmt_layout_check(before, err) < 0) {
		builder->tensor = tensor;
		return 0;
	}
	if (before && !is_unchanged && !type->is_requested && type->has_shape &&
	    has_no_size_rule(&tensor))
		return tmt_malformed(err,
				     "its size has changed, and its type or layout is unknown");

	TMT_BUFFER(attributes);
	TMT_TRY(type_parameters(&tensor, &attributes, err));
	TMT_TRY(tmt_layout_check(&tensor, err));
	if (attributes.len > 0)
		TMT_SWAP(builder->attributes, attributes);
	builder->tensor = tensor;
	return 0;
}

bool tmt_type_spec_fit_rows(struct tmt_type_spec *type, const struct tmt_tensor *file)
{
	struct tmt_part part = file->parts[0];
	struct tmt_type_spec rows = *type;
	struct tmt_error ignored;
	TMT_TENSOR_BUILDER(builder);
	if (!type->has_shape || type->rank == 0 || tmt_type_spec_infers(type))
		return false;
	part.dtype = type->dtype;
	part.foreign_type = type->foreign_type;
	builder.tensor = *file;
	builder.tensor.parts = &part;
	rows.shape[0] = TMT_INFERRED;
	if (tmt_type_spec_fit(type, NULL, &builder, &ignored) != -EBADMSG ||
	    tmt_type_spec_fit(&rows, NULL, &builder, &ignored) < 0)
		return false;
	type->shape[0] = builder.shape[0];
	return true;
}

int tmt_type_spec_fit_file(const struct tmt_type_spec *type, const struct tmt_tensor *before,
			   struct tmt_tensor_builder *builder, struct tmt_error *err)
{
	struct tmt_tensor *tensor = &builder->tensor;
	struct tmt_part *part = tensor->parts;
	part->dtype = type->dtype;
	part->foreign_type = type->foreign_type;
	int rc = tmt_type_spec_fit(type, before, builder, err);
	if (rc != -EBADMSG)
		return rc;

	if (part->foreign_type.bytes ||
	    !tmt_dtype_count(part->dtype, part->size, &builder->shape[0])) {
		part->dtype = tmt_u8;
		part->foreign_type = TMT_NO_SPAN;
		builder->shape[0] = part->size;
	}
	tensor->shape = builder->shape;
	tensor->rank = 1;
	tensor->inferred_axis = 0;
	tensor->layout = TMT_DENSE;
	tensor->native_layout = TMT_NO_SPAN;
	return rc;
}
