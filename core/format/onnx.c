/* ONNX: one protobuf message, whose graphs hold tensors as initializers and in the attributes of
 * nodes. */
#include "base/cbor_write.h"
#include "base/protobuf.h"
#include "format/cursor.h"
#include "model/array.h"
#include "model/transform/scheme.h"
#include "source/links.h"

/* The numbers of the fields that are used, by message. */
enum { MODEL_GRAPH = 7, MODEL_METADATA = 14, MODEL_TRAINING = 20, MODEL_FUNCTION = 25 };
enum { GRAPH_NODE = 1, GRAPH_INITIALIZER = 5, GRAPH_SPARSE = 15, FUNCTION_NODE = 7 };
enum { FUNCTION_NAME = 1, FUNCTION_DEFAULT = 11 };
enum { NODE_INPUT = 1, NODE_OUTPUT = 2, NODE_NAME = 3, NODE_OPERATOR = 4 };
enum { NODE_ATTRIBUTE = 5, NODE_DOMAIN = 7 };
enum { ATTRIBUTE_NAME = 1, ATTRIBUTE_TENSOR = 5, ATTRIBUTE_GRAPH = 6, ATTRIBUTE_GRAPHS = 11 };
enum { ATTRIBUTE_FLOATS = 7, ATTRIBUTE_INTS = 8, ATTRIBUTE_TENSORS = 10, ATTRIBUTE_REFERENCE = 21 };
enum { ATTRIBUTE_SPARSE = 22, ATTRIBUTE_SPARSES = 23 };
enum { TYPE_STRING = 8 };
enum { DIMS = 1, DATA_TYPE = 2, SEGMENT = 3, NAME = 8, RAW_DATA = 9, EXTERNAL = 13, LOCATION = 14 };
enum { FLOATS = 4, INT32S = 5, INT64S = 7, DOUBLES = 10, UINT64S = 11 };
enum { KEY = 1, VALUE = 2 };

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
	[26] = { "i2", INT32S },
};

struct onnx {
	const struct tmt_format_input *input;
	struct tmt_cursor cursor;
	struct tmt_buffer attributes;
	struct tmt_buffer scaled; /* struct tmt_scaled_input */
	uint64_t text_bytes;	  /* of all that has been copied out of the file */
	/* Most models keep all their external data in one file. */
	struct tmt_span last_location;
	struct tmt_source *last_external;
};

/* A range of the file. Walking a message uses its range up. */
struct message {
	uint64_t start, end;
};

struct field {
	struct tmt_protobuf_field head;
	struct message body; /* empty unless it is bytes */
};

static bool onnx_probe(struct tmt_span head, uint64_t size)
{
	/* There is no magic, but writers put the fields in order, and the graph is not far in. */
	struct tmt_protobuf_field field;
	for (uint64_t previous = 0; tmt_protobuf_take_field(&head, &field);
	     previous = field.number) {
		bool is_number = field.number == 1 || field.number == 5;
		if (field.wire_type != (is_number ? TMT_WIRE_VARINT : TMT_WIRE_BYTES) ||
		    field.number > MODEL_FUNCTION)
			return false;
		if (field.number == MODEL_GRAPH || (!is_number && field.value > head.len))
			return previous > 0 || field.number == MODEL_GRAPH;
		head = tmt_span_after(head, is_number ? 0 : field.value);
	}
	return false;
}

/* False at the end of the message, and after a failure. */
static bool next_field(struct onnx *onnx, struct message *message, struct field *field)
{
	struct tmt_cursor *cursor = &onnx->cursor;
	if (message->start >= message->end || cursor->rc < 0)
		return false;
	cursor->at = message->start;
	struct tmt_span window = tmt_cursor_peek(
		cursor, tmt_min(TMT_PROTOBUF_HEAD_MAX, message->end - message->start));
	struct tmt_span rest = window;
	bool valid = tmt_protobuf_take_field(&rest, &field->head);
	uint64_t start = message->start + (window.len - rest.len);
	uint64_t len = valid && field->head.wire_type == TMT_WIRE_BYTES ? field->head.value : 0;
	if (valid && len <= message->end - start) {
		field->body = (struct message){ start, start + len };
		message->start = start + len;
		return true;
	}
	if (valid && message->end == onnx->input->size && len < INT64_MAX)
		tmt_cursor_fail(cursor,
				tmt_format_cut_short(message->end, start + len, cursor->err));
	tmt_cursor_fail(cursor,
			tmt_malformed(cursor->err, "its ONNX data is damaged at byte %" PRIu64,
				      message->start));
	return false;
}

#define FOR_FIELDS(each, onnx, message)                                                            \
	for (struct field each = { .body = (message) }, walk = each;                               \
	     next_field((onnx), &walk.body, &(each));)

static struct tmt_span text_of(struct onnx *onnx, struct message body, struct tmt_arena *arena)
{
	onnx->cursor.at = body.start;
	onnx->text_bytes += body.end - body.start;
	tmt_cursor_fail(&onnx->cursor,
			tmt_format_check_header_size(onnx->text_bytes, onnx->cursor.err));
	return tmt_cursor_copy(&onnx->cursor, body.end - body.start, arena);
}

/* The body of the first such field; empty if there is none. */
static struct message find(struct onnx *onnx, struct message message, unsigned number)
{
	FOR_FIELDS(field, onnx, message)
		if (field.head.number == number)
			return field.body;
	return (struct message){ 0 };
}

/* A tensor as the file describes it. */
struct value {
	struct tmt_span name;
	struct message message;
	uint64_t shape[TMT_MAX_RANK];
	size_t rank;
	struct element_type type;
	struct message raw;
	bool has_raw, is_external, holds_strings, has_damaged_shape;
	const char *obstacle;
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
		struct tmt_span key = text_of(onnx, find(onnx, field.body, KEY), &arena);
		struct tmt_span text = text_of(onnx, find(onnx, field.body, VALUE), &arena);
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
	struct message first = find(onnx, value->message, value->type.field);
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

static int add_value(struct onnx *onnx, struct value *value, struct tmt_error *err)
{
	struct tmt_model *model = onnx->input->model;
	const struct tmt_dtype *dtype =
		value->type.dtype ? tmt_dtype_named(tmt_span_of(value->type.dtype)) : NULL;
	uint64_t count, size = 0;
	TMT_TRY(onnx->cursor.rc);
	if (value->holds_strings)
		return tmt_model_skip_object(model, value->name, "it holds strings", err);
	if (!value->obstacle && !dtype)
		value->obstacle = "its type is unknown";
	if (value->obstacle)
		return tmt_model_skip(model, value->name, value->obstacle, err);
	if (value->has_damaged_shape ||
	    !tmt_tensor_count(&(struct tmt_tensor){ .shape = value->shape, .rank = value->rank },
			      &count) ||
	    !tmt_dtype_size(dtype, count, &size) || size >= INT64_MAX)
		return tmt_model_skip_damaged(model, value->name, "its shape is impossible", err);

	struct tmt_part part = part_of(onnx, value->raw);
	if (value->is_external)
		TMT_TRY(place_external(onnx, value, size, &part, err));
	else if (!value->has_raw)
		part = place_numbers(onnx, value, dtype, size);
	TMT_TRY(onnx->cursor.rc);
	if (part.size != size)
		return tmt_model_skip_damaged(model, value->name,
					      "its data does not have the size of its shape", err);
	part.dtype = dtype;
	return tmt_model_add_file(model, value->name, value->shape, value->rank, part, err);
}

/* `name` is absent if the tensor's own is to be used. */
static int read_tensor(struct onnx *onnx, struct message message, struct tmt_span name,
		       struct tmt_error *err)
{
	TMT_ARENA(arena);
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
			value.obstacle = "it is one segment of a larger tensor";
		else if (number == NAME && !name.bytes)
			value.name = text_of(onnx, field.body, &arena);
		else if (number == LOCATION)
			value.is_external = field.head.value == 1;
		else if (number == RAW_DATA)
			value.raw = field.body;
		value.has_raw |= number == RAW_DATA;
	}
	return add_value(onnx, &value, err);
}

/* An attribute's own list of numbers, which does not say how long it is. */
static int read_list(struct onnx *onnx, struct message attribute, unsigned field,
		     struct tmt_span name, struct tmt_error *err)
{
	struct value value = { name, attribute, .rank = 1,
			       .type = { field == ATTRIBUTE_FLOATS ? "f32" : "i64", field } };
	const struct tmt_dtype *dtype = tmt_dtype_named(tmt_span_of(value.type.dtype));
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

static bool has_field(struct onnx *onnx, struct message message, unsigned number)
{
	FOR_FIELDS(field, onnx, message)
		if (field.head.number == number)
			return true;
	return false;
}

/* A Constant node may hold its numbers in an attribute's own fields. */
static int read_constant(struct onnx *onnx, struct message attribute, struct tmt_span name,
			 struct tmt_error *err)
{
	enum { ATTRIBUTE_FLOAT = 2, ATTRIBUTE_INT = 3 };
	/* Within a function, the value may be the one that a call passes, and is served there. */
	if (has_field(onnx, attribute, ATTRIBUTE_REFERENCE))
		return 0;
	TMT_ARENA(arena);
	struct tmt_span kind = text_of(onnx, find(onnx, attribute, ATTRIBUTE_NAME), &arena);
	struct value value = { .name = name, .message = attribute };
	if (tmt_span_is(kind, "value"))
		return read_tensor(onnx, find(onnx, attribute, ATTRIBUTE_TENSOR), name, err);
	if (tmt_span_is(kind, "value_floats"))
		return read_list(onnx, attribute, ATTRIBUTE_FLOATS, name, err);
	if (tmt_span_is(kind, "value_ints"))
		return read_list(onnx, attribute, ATTRIBUTE_INTS, name, err);
	if (tmt_span_is(kind, "value_float"))
		value.type = (struct element_type){ "f32", ATTRIBUTE_FLOAT };
	else if (tmt_span_is(kind, "value_int"))
		value.type = (struct element_type){ "i64", ATTRIBUTE_INT };
	else if (tmt_span_is(kind, "sparse_value"))
		value.obstacle = "it is a sparse constant";
	value.holds_strings = tmt_span_starts(kind, "value_string");
	return add_value(onnx, &value, err);
}

/* Serves the tensors in an attribute as OWNER/ATTRIBUTE, with /INDEX for those of a list. With
 * `has_weights`, a list of plain numbers is a tensor too, rather than a setting such as strides. */
static int read_attribute(struct onnx *onnx, struct message attribute, struct tmt_span owner,
			  bool has_weights, struct tmt_error *err)
{
	TMT_ARENA(arena);
	struct tmt_span key = text_of(onnx, find(onnx, attribute, ATTRIBUTE_NAME), &arena);
	size_t index = 0;
	FOR_FIELDS(field, onnx, attribute) {
		uint64_t number = field.head.number;
		bool is_list =
			has_weights && (number == ATTRIBUTE_FLOATS || number == ATTRIBUTE_INTS);
		bool is_sparse = number == ATTRIBUTE_SPARSE || number == ATTRIBUTE_SPARSES;
		if (!is_list && !is_sparse && number != ATTRIBUTE_TENSOR &&
		    number != ATTRIBUTE_TENSORS)
			continue;
		TMT_BUFFER(path);
		tmt_buffer_add_span(&path, owner);
		tmt_buffer_add_byte(&path, '/');
		tmt_buffer_add_span(&path, key);
		if (number == ATTRIBUTE_TENSORS || number == ATTRIBUTE_SPARSES)
			tmt_buffer_printf(&path, "/%zu", index++);
		TMT_TRY(tmt_buffer_check(&path, err));
		struct tmt_span name = tmt_buffer_span(&path);
		TMT_TRY(tmt_format_check_header_size(onnx->text_bytes += name.len, err));
		if (is_list)
			return read_list(onnx, attribute, (unsigned)number, name, err);
		TMT_TRY(is_sparse ? tmt_model_skip(onnx->input->model, name,
						   "it is a sparse attribute", err) :
				    read_tensor(onnx, field.body, name, err));
	}
	return onnx->cursor.rc;
}

static int read_graph(struct onnx *onnx, struct message graph, unsigned depth,
		      struct tmt_error *err);

static int read_subgraphs(struct onnx *onnx, struct message attribute, unsigned depth,
			  struct tmt_error *err)
{
	FOR_FIELDS(field, onnx, attribute)
		if (field.head.number == ATTRIBUTE_GRAPH || field.head.number == ATTRIBUTE_GRAPHS)
			TMT_TRY(read_graph(onnx, field.body, depth + 1, err));
	return onnx->cursor.rc;
}

/* Notes which inputs of a node are quantized weights and their scales. */
static void note_scaled_inputs(struct onnx *onnx, struct message node, struct tmt_span operation)
{
	static const struct {
		const char *operation; /* or its end, as in TRT_FP8DequantizeLinear */
		size_t codes, scale;
	} operators[] = {
		{ "DequantizeLinear", 0, 1 },	   { "GatherBlockQuantized", 0, 2 },
		{ "MatMulNBits", 1, 2 },	   { "MatMulBnb4", 1, 2 },
		{ "DynamicQuantizeMatMul", 1, 2 }, { "QLinearConv", 3, 4 },
		{ "QLinearMatMul", 3, 4 },	   { "QGemm", 3, 4 },
	};
	for (size_t i = 0; i < TMT_COUNT(operators); i++) {
		if (!tmt_span_ends(operation, operators[i].operation))
			continue;
		struct tmt_arena *arena = &onnx->input->model->arena;
		struct tmt_scaled_input input = { 0 };
		size_t index = 0;
		FOR_FIELDS(field, onnx, node) {
			if (field.head.number != NODE_INPUT)
				continue;
			if (index == operators[i].codes)
				input.codes = text_of(onnx, field.body, arena);
			if (index++ == operators[i].scale)
				input.scale = text_of(onnx, field.body, arena);
		}
		if (input.codes.len > 0)
			tmt_buffer_add(&onnx->scaled, &input, sizeof(input));
	}
}

static int read_node(struct onnx *onnx, struct message node, unsigned depth, struct tmt_error *err)
{
	TMT_ARENA(arena);
	struct tmt_span domain = text_of(onnx, find(onnx, node, NODE_DOMAIN), &arena);
	struct tmt_span operation = text_of(onnx, find(onnx, node, NODE_OPERATOR), &arena);
	bool is_standard = domain.len == 0 || tmt_span_is(domain, "ai.onnx");
	bool is_constant = is_standard && tmt_span_is(operation, "Constant");
	/* Its attribute is written as a tensor, but is a setting: the one number to fill with. */
	bool is_fill = is_standard && tmt_span_is(operation, "ConstantOfShape");
	struct tmt_span name = text_of(onnx, find(onnx, node, NODE_OUTPUT), &arena);
	if (name.len == 0)
		name = text_of(onnx, find(onnx, node, NODE_NAME), &arena);
	note_scaled_inputs(onnx, node, operation);
	size_t values = 0;
	FOR_FIELDS(attribute, onnx, node) {
		if (attribute.head.number != NODE_ATTRIBUTE)
			continue;
		if (is_constant && ++values == 1)
			TMT_TRY(read_constant(onnx, attribute.body, name, err));
		if (values == 2)
			TMT_TRY(tmt_model_skip_damaged(
				onnx->input->model, name,
				"it has further values, but a Constant can have only one", err));
		if (!is_constant && !is_fill)
			TMT_TRY(read_attribute(onnx, attribute.body, name,
					       tmt_span_is(domain, "ai.onnx.ml"), err));
		TMT_TRY(read_subgraphs(onnx, attribute.body, depth, err));
	}
	return onnx->cursor.rc;
}

static int skip_sparse(struct onnx *onnx, struct message sparse, struct tmt_error *err)
{
	enum { SPARSE_VALUES = 1 };
	TMT_ARENA(arena);
	struct tmt_span name =
		text_of(onnx, find(onnx, find(onnx, sparse, SPARSE_VALUES), NAME), &arena);
	TMT_TRY(onnx->cursor.rc);
	return tmt_model_skip(onnx->input->model, name, "it is a sparse initializer", err);
}

static bool is_initializer(const struct field *field)
{
	return field->head.number == GRAPH_INITIALIZER || field->head.number == GRAPH_SPARSE;
}

static int check_count(struct onnx *onnx, struct message graph, struct tmt_error *err)
{
	uint64_t count = 0;
	FOR_FIELDS(field, onnx, graph)
		TMT_TRY(tmt_model_check_count(count += is_initializer(&field), err));
	return onnx->cursor.rc;
}

static int read_graph(struct onnx *onnx, struct message graph, unsigned depth,
		      struct tmt_error *err)
{
	/* Counting is a pass of its own, so it waits until a graph proves to have this many. */
	enum { COUNT_AFTER = 100 * 1000 };
	uint64_t initializers = 0;
	if (depth > TMT_MAX_NESTING)
		return tmt_fail(err, EFBIG, "its graphs are nested deeper than the limit of 256");
	FOR_FIELDS(field, onnx, graph) {
		if (is_initializer(&field) && ++initializers == COUNT_AFTER)
			TMT_TRY(check_count(onnx, graph, err));
		if (field.head.number == GRAPH_NODE)
			TMT_TRY(read_node(onnx, field.body, depth, err));
		else if (field.head.number == GRAPH_INITIALIZER)
			TMT_TRY(read_tensor(onnx, field.body, TMT_NO_SPAN, err));
		else if (field.head.number == GRAPH_SPARSE)
			TMT_TRY(skip_sparse(onnx, field.body, err));
	}
	return onnx->cursor.rc;
}

static void add_attribute(struct onnx *onnx, const struct field *field)
{
	static const char *const keys[] = {
		[1] = "ir_version", [2] = "producer_name", [3] = "producer_version",
		[4] = "domain",	    [5] = "model_version", [6] = "doc_string",
	};
	TMT_ARENA(arena);
	struct tmt_buffer *out = &onnx->attributes;
	if (field->head.number == MODEL_METADATA) {
		tmt_cbor_add_text(out, text_of(onnx, find(onnx, field->body, KEY), &arena));
		tmt_cbor_add_text(out, text_of(onnx, find(onnx, field->body, VALUE), &arena));
	} else if (field->head.number < TMT_COUNT(keys)) {
		tmt_cbor_add_text(out, tmt_span_of(keys[field->head.number]));
		if (field->head.wire_type == TMT_WIRE_BYTES)
			tmt_cbor_add_text(out, text_of(onnx, field->body, &arena));
		else
			tmt_cbor_add_uint(out, field->head.value);
	}
}

/* The value that a function's attribute has unless a call sets it. */
static int read_default(struct onnx *onnx, struct message function, struct message attribute,
			struct tmt_error *err)
{
	TMT_ARENA(arena);
	struct tmt_span name = text_of(onnx, find(onnx, function, FUNCTION_NAME), &arena);
	TMT_TRY(read_attribute(onnx, attribute, name, false, err));
	return read_subgraphs(onnx, attribute, 1, err);
}

/* Training information has graphs in its first two fields, and a function has nodes. */
static int read_appendix(struct onnx *onnx, const struct field *appendix, struct tmt_error *err)
{
	FOR_FIELDS(field, onnx, appendix->body) {
		if (appendix->head.number == MODEL_TRAINING && field.head.number <= 2)
			TMT_TRY(read_graph(onnx, field.body, 1, err));
		else if (appendix->head.number == MODEL_FUNCTION &&
			 field.head.number == FUNCTION_NODE)
			TMT_TRY(read_node(onnx, field.body, 1, err));
		else if (appendix->head.number == MODEL_FUNCTION &&
			 field.head.number == FUNCTION_DEFAULT)
			TMT_TRY(read_default(onnx, appendix->body, field.body, err));
	}
	return onnx->cursor.rc;
}

static int read_model(struct onnx *onnx, struct tmt_error *err)
{
	bool has_graph = false;
	struct message model = { 0, onnx->input->size };
	TMT_TRY(tmt_cursor_open(&onnx->cursor, onnx->input, err));
	tmt_buffer_add_byte(&onnx->attributes, TMT_CBOR_MAP << 5 | TMT_CBOR_INDEFINITE);
	FOR_FIELDS(field, onnx, model) {
		has_graph |= field.head.number == MODEL_GRAPH;
		if (field.head.number == MODEL_GRAPH)
			TMT_TRY(read_graph(onnx, field.body, 1, err));
		else if (field.head.number == MODEL_TRAINING || field.head.number == MODEL_FUNCTION)
			TMT_TRY(read_appendix(onnx, &field, err));
		else
			add_attribute(onnx, &field);
	}
	TMT_TRY(onnx->cursor.rc);
	if (!has_graph)
		return tmt_fail(err, ENOEXEC,
				"it is protobuf, but not an ONNX model: it has no graph");
	TMT_TRY(tmt_schemes_mark_onnx(onnx->input->model, &onnx->scaled, err));
	tmt_buffer_add_byte(&onnx->attributes, TMT_CBOR_BREAK);
	return tmt_format_set_attributes(onnx->input, &onnx->attributes, err);
}

static int onnx_read(const struct tmt_format_input *input, struct tmt_error *err)
{
	struct onnx onnx = { .input = input };
	int rc = read_model(&onnx, err);
	tmt_cursor_close(&onnx.cursor);
	tmt_buffer_free(&onnx.attributes);
	tmt_buffer_free(&onnx.scaled);
	return rc;
}

const struct tmt_format tmt_format_onnx = {
	.name = "onnx",
	.file_names = { "*.onnx" },
	.has_weak_magic = true,
	.probe = onnx_probe,
	.read = onnx_read,
};
