/* Adds one ONNX tensor to the model, from its raw, typed or external data. */
#include "format/onnx/onnx.h"
#include "model/array.h"
#include "model/expression/packed.h"
#include "source/links.h"

static const struct element_type {
	const char *dtype;
	unsigned field; /* where its values are if they are not raw */
} element_types[] = {
	[1] = { "f32", FLOATS },	  [2] = { "u8", INT32S },
	[3] = { "i8", INT32S },		  [4] = { "u16", INT32S },
	[5] = { "i16", INT32S },	  [6] = { "i32", INT32S },
	[7] = { "i64", INT64S },	  [9] = { "bool", INT32S },
	[10] = { "f16", INT32S },	  [11] = { "f64", DOUBLES },
	[12] = { "u32", UINT64S },	  [13] = { "u64", UINT64S },
	[14] = { "complex64", FLOATS },	  [15] = { "complex128", DOUBLES },
	[16] = { "bf16", INT32S },	  [17] = { "f8_e4m3fn", INT32S },
	[18] = { "f8_e4m3fnuz", INT32S }, [19] = { "f8_e5m2", INT32S },
	[20] = { "f8_e5m2fnuz", INT32S }, [21] = { "u4", INT32S },
	[22] = { "i4", INT32S },	  [23] = { "f4_e2m1", INT32S },
	[24] = { "f8_e8m0", INT32S },	  [25] = { "u2", INT32S },
	[26] = { "i2", INT32S },	  [27] = { "f6_e2m3", INT32S },
	[28] = { "f6_e3m2", INT32S },
};

/* A tensor as the file describes it. */
struct value {
	struct tmt_span name;
	struct message message;
	uint64_t shape[TMT_MAX_RANK];
	size_t rank;
	struct element_type type;
	struct message raw;
	bool has_raw, is_external, holds_strings, has_damaged_shape;
	const char *why_unsupported;
	struct tmt_part part; /* without a dtype until it is placed */
};

static void add_dimension(struct onnx *onnx, struct value *value, uint64_t dimension)
{
	tmt_cursor_fail(&onnx->cursor, tmt_format_check_rank(value->rank + 1, onnx->cursor.err));
	if (onnx->cursor.rc == 0)
		value->shape[value->rank++] = dimension;
}

static void read_dimensions(struct onnx *onnx, const struct field *field, struct value *value)
{
	if (field->head.wire_type != TMT_WIRE_BYTES) {
		add_dimension(onnx, value, field->head.value);
		return;
	}
	/* More than a window's worth is over the limit or damaged within that window. */
	onnx->cursor.at = field->body.start;
	struct tmt_span packed =
		tmt_cursor_peek(&onnx->cursor, tmt_min(field->head.value, TMT_CURSOR_WINDOW));
	for (uint64_t dimension; tmt_protobuf_take_value(&packed, TMT_WIRE_VARINT, &dimension);)
		add_dimension(onnx, value, dimension);
	value->has_damaged_shape |= packed.len > 0;
}

static int open_external(struct onnx *onnx, struct tmt_span location, struct tmt_error *err)
{
	if (onnx->last_external && tmt_span_equal(location, onnx->last_location))
		return 0;
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	onnx->last_location = tmt_arena_copy(&onnx->input->model->arena, location);
	if (!onnx->last_location.bytes)
		return tmt_fail_memory(err);
	TMT_TRY(tmt_source_open_sibling(onnx->input->source, onnx->last_location.bytes, &source,
					err));
	/* Raw data has no magic to show that it belongs to a model. */
	if (!onnx->input->runtime->outside_links)
		TMT_TRY(tmt_source_check_inside(onnx->input->source, source, err));
	onnx->last_external = source;
	return tmt_model_hold(onnx->input->model, source, err);
}

/* A failure here refuses the model, as a missing shard does. */
static int place_external(struct onnx *onnx, const struct value *value, uint64_t size,
			  struct tmt_part *part, struct tmt_error *err)
{
	TMT_ARENA(arena);
	struct tmt_span location = TMT_SPAN("");
	uint64_t offset = 0, length = size;
	bool valid = true;
	FOR_FIELDS(field, onnx, value->message) {
		if (field.head.number != EXTERNAL)
			continue;
		struct tmt_span key = tmt_onnx_find_text(onnx, field.body, KEY, &arena);
		struct tmt_span text = tmt_onnx_find_text(onnx, field.body, VALUE, &arena);
		if (tmt_span_is(key, "location"))
			location = text;
		else if (tmt_span_is(key, "offset") || tmt_span_is(key, "length"))
			valid &= tmt_span_to_u64(text, key.bytes[0] == 'o' ? &offset : &length);
	}
	TMT_TRY(onnx->cursor.rc);
	int rc = valid && !tmt_span_has(location, '\0') && tmt_within(offset, length, INT64_MAX) ?
			 open_external(onnx, location, err) :
			 tmt_malformed(err, "its place is not valid");
	if (rc == 0 && offset + length > onnx->last_external->size)
		rc = tmt_format_cut_short(onnx->last_external->size, offset + length, err);
	if (rc < 0)
		return tmt_fail_in(err, rc, "external data '%s'", TMT_SHOW(location));
	*part = tmt_part_of_range(onnx->last_external, offset, length);
	return 0;
}

static struct tmt_part part_of(const struct onnx *onnx, struct message body)
{
	return tmt_part_of_range(onnx->input->source, body.start, body.end - body.start);
}

/* Values in a typed field. One packed run of floats is a plain range. */
static struct tmt_part place_numbers(struct onnx *onnx, const struct value *value,
				     const struct tmt_dtype *dtype, uint64_t size)
{
	const struct tmt_dtype *word = tmt_dtype_storage(dtype);
	bool is_fixed = tmt_dtype_is(word, "f32") || tmt_dtype_is(word, "f64");
	struct message first = tmt_onnx_find(onnx, value->message, value->type.field);
	if (size == 0 || (is_fixed && first.end - first.start == size))
		return part_of(onnx, first);

	enum tmt_wire_type wire_type = !is_fixed	? TMT_WIRE_VARINT :
				       word->bits == 32 ? TMT_WIRE_FIXED32 :
							  TMT_WIRE_FIXED64;
	struct tmt_part part = part_of(onnx, value->message);
	part.encoding = &tmt_encoding_protobuf;
	part.encoding_parameter =
		TMT_PROTOBUF_PARAMETER(value->type.field, wire_type, word->bits / 8);
	part.size = size;
	return part;
}

/* Finds the value's bytes, or records why it is skipped. */
static int place_value(struct onnx *onnx, struct value *value, struct tmt_error *err)
{
	struct tmt_model *model = onnx->input->model;
	const struct tmt_dtype *dtype = tmt_dtype_of(value->type.dtype);
	uint64_t count, size = 0;
	TMT_TRY(onnx->cursor.rc);
	if (value->holds_strings)
		return tmt_model_skip_object(model, value->name, "it holds strings", err);
	if (!value->why_unsupported && !dtype)
		value->why_unsupported = "its type is unknown";
	if (value->why_unsupported)
		return tmt_model_skip(model, value->name, value->why_unsupported, err);
	if (value->has_damaged_shape ||
	    !tmt_tensor_count(&(struct tmt_tensor){ .shape = value->shape, .rank = value->rank },
			      &count) ||
	    !tmt_dtype_size(dtype, count, &size) || size >= INT64_MAX)
		return tmt_model_skip_damaged(model, value->name, "its shape is impossible", err);

	struct tmt_part part = part_of(onnx, value->raw);
	if (value->is_external) {
		TMT_TRY(place_external(onnx, value, size, &part, err));
	} else if (!value->has_raw && dtype->bits == 6) {
		/* Unlike the other narrow types, these are one to a number. */
		part = place_numbers(onnx, value, tmt_u8, count);
		TMT_TRY(tmt_part_pack(&part, dtype, &model->arena, err));
	} else if (!value->has_raw) {
		part = place_numbers(onnx, value, dtype, size);
	}
	TMT_TRY(onnx->cursor.rc);
	if (part.size != size)
		return tmt_model_skip_damaged(model, value->name,
					      "its data does not have the size of its shape", err);
	part.dtype = dtype;
	value->part = part;
	return 0;
}

static int add_value(struct onnx *onnx, struct value *value, struct tmt_error *err)
{
	TMT_TRY(place_value(onnx, value, err));
	if (!value->part.dtype)
		return 0;
	return tmt_model_add_file(onnx->input->model, value->name, value->shape, value->rank,
				  value->part, err);
}

static struct value describe(struct onnx *onnx, struct message message, struct tmt_span name,
			     struct tmt_arena *arena)
{
	struct value value = { .name = name.bytes ? name : TMT_SPAN(""), .message = message };
	FOR_FIELDS(field, onnx, message) {
		uint64_t number = field.head.number;
		if (number == DIMS)
			read_dimensions(onnx, &field, &value);
		else if (number == DATA_TYPE && field.head.value == TYPE_STRING)
			value.holds_strings = true;
		else if (number == DATA_TYPE && field.head.value < TMT_COUNT(element_types))
			value.type = element_types[field.head.value];
		else if (number == SEGMENT)
			value.why_unsupported = "it is one segment of a larger tensor";
		else if (number == NAME && !name.bytes)
			value.name = tmt_onnx_text(onnx, field.body, arena);
		else if (number == LOCATION)
			value.is_external = field.head.value == 1;
		else if (number == RAW_DATA)
			value.raw = field.body;
		value.has_raw |= number == RAW_DATA;
	}
	return value;
}

int tmt_onnx_read_tensor(struct onnx *onnx, struct message message, struct tmt_span name,
			 struct tmt_error *err)
{
	TMT_ARENA(arena);
	struct value value = describe(onnx, message, name, &arena);
	return add_value(onnx, &value, err);
}

/* The indices are either flat, or a row of coordinates for each value. */
static int add_sparse(struct tmt_model *model, const struct value *whole,
		      const struct value *values, const struct value *indices,
		      struct tmt_error *err)
{
	struct tmt_part parts[] = { indices->part, values->part };
	bool is_flat = indices->rank == 1;
	if (whole->has_damaged_shape || whole->rank == 0 || values->rank != 1 ||
	    indices->shape[0] != values->shape[0] ||
	    !(is_flat || (indices->rank == 2 && indices->shape[1] == whole->rank)))
		return tmt_malformed(err, "its values and indices do not fit its shape");
	if (!tmt_dtype_is(parts[0].dtype, "i64"))
		return tmt_fail(err, ENOTSUP, "it is sparse, with indices that are not i64");
	struct tmt_array transposed = { .dtype = parts[0].dtype = tmt_dtype_of("u64"),
					.rank = 2,
					.shape = { whole->rank, values->shape[0] },
					.steps = { 1, whole->rank } };
	TMT_TRY(is_flat ?
			tmt_onnx_unravel(&parts[0], whole->shape, whole->rank, &model->arena, err) :
			tmt_array_to_part(model, &transposed, &parts[0], err));
	parts[0].name = TMT_SPAN("coords");
	parts[1].name = TMT_SPAN("values");
	struct tmt_tensor tensor = { .key = values->name,
				     .layout = TMT_SPAN("sparse_coo"),
				     .shape = whole->shape,
				     .rank = whole->rank,
				     .parts = parts,
				     .part_count = TMT_COUNT(parts) };
	return tmt_model_add_copy(model, &tensor, err);
}

int tmt_onnx_read_sparse(struct onnx *onnx, struct message message, struct tmt_span name,
			 struct tmt_error *err)
{
	enum { SPARSE_VALUES = 1, SPARSE_INDICES = 2, SPARSE_DIMS = 3 };
	struct tmt_model *model = onnx->input->model;
	TMT_ARENA(arena);
	struct value whole = { 0 };
	FOR_FIELDS(field, onnx, message)
		if (field.head.number == SPARSE_DIMS)
			read_dimensions(onnx, &field, &whole);
	struct value values =
		describe(onnx, tmt_onnx_find(onnx, message, SPARSE_VALUES), name, &arena);
	struct value indices =
		describe(onnx, tmt_onnx_find(onnx, message, SPARSE_INDICES), values.name, &arena);
	TMT_TRY(place_value(onnx, &values, err));
	if (values.part.dtype)
		TMT_TRY(place_value(onnx, &indices, err));
	if (!indices.part.dtype)
		return 0;
	return tmt_format_skip(model, values.name,
			       add_sparse(model, &whole, &values, &indices, err), err);
}

int tmt_onnx_read_list(struct onnx *onnx, struct message attribute, unsigned field,
		       struct tmt_span name, struct tmt_error *err)
{
	struct value value = { name, attribute, .rank = 1,
			       .type = { field == ATTRIBUTE_FLOATS ? "f32" : "i64", field } };
	const struct tmt_dtype *dtype = tmt_dtype_of(value.type.dtype);
	struct tmt_part probe = place_numbers(onnx, &value, dtype, INT64_MAX);
	TMT_AUTOSTREAM struct tmt_stream *stored = NULL;
	TMT_TRY(onnx->cursor.rc);
	TMT_TRY(tmt_part_open_stored(onnx->input->runtime, &probe, &stored, err));
	struct tmt_decoder decoder = { .stored = stored,
				       .codec = &tmt_codec_protobuf,
				       .parameter = probe.encoding_parameter };
	TMT_TRY(tmt_decoder_measure(decoder, &value.shape[0], err));
	value.shape[0] /= dtype->bits / 8;
	return add_value(onnx, &value, err);
}

int tmt_onnx_read_constant(struct onnx *onnx, struct message attribute, struct tmt_span name,
			   struct tmt_error *err)
{
	enum { ATTRIBUTE_FLOAT = 2, ATTRIBUTE_INT = 3 };
	/* Within a function, the value may be the one that a call passes, and is served there. */
	if (tmt_onnx_find(onnx, attribute, ATTRIBUTE_REFERENCE).start > 0)
		return 0;
	TMT_ARENA(arena);
	struct tmt_span kind = tmt_onnx_find_text(onnx, attribute, ATTRIBUTE_NAME, &arena);
	struct value value = { .name = name, .message = attribute };
	if (tmt_span_is(kind, "value"))
		return tmt_onnx_read_tensor(onnx, tmt_onnx_find(onnx, attribute, ATTRIBUTE_TENSOR),
					    name, err);
	if (tmt_span_is(kind, "sparse_value"))
		return tmt_onnx_read_sparse(onnx, tmt_onnx_find(onnx, attribute, ATTRIBUTE_SPARSE),
					    name, err);
	if (tmt_span_is(kind, "value_floats"))
		return tmt_onnx_read_list(onnx, attribute, ATTRIBUTE_FLOATS, name, err);
	if (tmt_span_is(kind, "value_ints"))
		return tmt_onnx_read_list(onnx, attribute, ATTRIBUTE_INTS, name, err);
	if (tmt_span_is(kind, "value_float"))
		value.type = (struct element_type){ "f32", ATTRIBUTE_FLOAT };
	else if (tmt_span_is(kind, "value_int"))
		value.type = (struct element_type){ "i64", ATTRIBUTE_INT };
	value.holds_strings = tmt_span_starts(kind, "value_string");
	return add_value(onnx, &value, err);
}
