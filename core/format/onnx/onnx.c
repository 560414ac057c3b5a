#include "format/onnx/onnx.h"

#include "model/transform/scheme.h"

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

/* Serves the tensors in an attribute as OWNER/ATTRIBUTE, with /INDEX for those of a list. With
 * `has_weights`, a list of plain numbers is a tensor too, rather than a setting such as strides. */
static int read_attribute(struct onnx *onnx, struct message attribute, struct tmt_span owner,
			  bool has_weights, struct tmt_error *err)
{
	TMT_ARENA(arena);
	struct tmt_span key = tmt_onnx_find_text(onnx, attribute, ATTRIBUTE_NAME, &arena);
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
			return tmt_onnx_read_list(onnx, attribute, (unsigned)number, name, err);
		TMT_TRY(is_sparse ? tmt_onnx_read_sparse(onnx, field.body, name, err) :
				    tmt_onnx_read_tensor(onnx, field.body, name, err));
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

/* Records which inputs of a node are quantized weights and their scales. */
static void record_scaled_inputs(struct onnx *onnx, struct message node, struct tmt_span operation)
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
				input.codes = tmt_onnx_text(onnx, field.body, arena);
			if (index++ == operators[i].scale)
				input.scale = tmt_onnx_text(onnx, field.body, arena);
		}
		if (input.codes.len > 0)
			tmt_buffer_add(&onnx->scaled, &input, sizeof(input));
	}
}

static int read_node(struct onnx *onnx, struct message node, unsigned depth, struct tmt_error *err)
{
	TMT_ARENA(arena);
	struct tmt_span domain = tmt_onnx_find_text(onnx, node, NODE_DOMAIN, &arena);
	struct tmt_span operation = tmt_onnx_find_text(onnx, node, NODE_OPERATOR, &arena);
	bool is_standard = domain.len == 0 || tmt_span_is(domain, "ai.onnx");
	bool is_constant = is_standard && tmt_span_is(operation, "Constant");
	/* Its attribute is written as a tensor, but is a setting: the one number to fill with. */
	bool is_fill = is_standard && tmt_span_is(operation, "ConstantOfShape");
	struct tmt_span name = tmt_onnx_find_text(onnx, node, NODE_OUTPUT, &arena);
	if (name.len == 0)
		name = tmt_onnx_find_text(onnx, node, NODE_NAME, &arena);
	record_scaled_inputs(onnx, node, operation);
	size_t values = 0;
	FOR_FIELDS(attribute, onnx, node) {
		if (attribute.head.number != NODE_ATTRIBUTE)
			continue;
		if (is_constant && ++values == 1)
			TMT_TRY(tmt_onnx_read_constant(onnx, attribute.body, name, err));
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
			TMT_TRY(tmt_onnx_read_tensor(onnx, field.body, TMT_NO_SPAN, err));
		else if (field.head.number == GRAPH_SPARSE)
			TMT_TRY(tmt_onnx_read_sparse(onnx, field.body, TMT_NO_SPAN, err));
	}
	return onnx->cursor.rc;
}

/* The model's own fields that become attributes, from field 1 on. */
static const char *const model_keys[] = { "ir_version", "producer_name", "producer_version",
					  "domain",	"model_version", "doc_string",
					  NULL };

static void add_attribute(struct onnx *onnx, const struct field *field)
{
	TMT_ARENA(arena);
	struct tmt_buffer *out = &onnx->attributes;
	if (field->head.number == MODEL_METADATA) {
		tmt_cbor_add_text(out, tmt_onnx_find_text(onnx, field->body, KEY, &arena));
		tmt_cbor_add_text(out, tmt_onnx_find_text(onnx, field->body, VALUE, &arena));
	} else if (field->head.number < TMT_COUNT(model_keys)) {
		tmt_cbor_add_text(out, tmt_span_of(model_keys[field->head.number - 1]));
		if (field->head.wire_type == TMT_WIRE_BYTES)
			tmt_cbor_add_text(out, tmt_onnx_text(onnx, field->body, &arena));
		else
			tmt_cbor_add_uint(out, field->head.value);
	}
}

/* The value that a function's attribute has unless a call sets it. */
static int read_default(struct onnx *onnx, struct message function, struct message attribute,
			struct tmt_error *err)
{
	TMT_ARENA(arena);
	struct tmt_span name = tmt_onnx_find_text(onnx, function, FUNCTION_NAME, &arena);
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

static void onnx_free(struct onnx *onnx)
{
	tmt_cursor_close(&onnx->cursor);
	tmt_buffer_free(&onnx->attributes);
	tmt_buffer_free(&onnx->scaled);
}

static int onnx_read(const struct tmt_format_input *input, struct tmt_error *err)
{
	TMT_CLEANUP(onnx_free) struct onnx onnx = { .input = input };
	bool has_graph = false;
	struct message model = { 0, input->size };
	TMT_TRY(tmt_cursor_open(&onnx.cursor, input, err));
	tmt_buffer_add_byte(&onnx.attributes, TMT_CBOR_MAP << 5 | TMT_CBOR_INDEFINITE);
	FOR_FIELDS(field, &onnx, model) {
		has_graph |= field.head.number == MODEL_GRAPH;
		if (field.head.number == MODEL_GRAPH)
			TMT_TRY(read_graph(&onnx, field.body, 1, err));
		else if (field.head.number == MODEL_TRAINING || field.head.number == MODEL_FUNCTION)
			TMT_TRY(read_appendix(&onnx, &field, err));
		else
			add_attribute(&onnx, &field);
	}
	TMT_TRY(onnx.cursor.rc);
	if (!has_graph)
		return tmt_fail(err, ENOEXEC,
				"it is protobuf, but not an ONNX model: it has no graph");
	TMT_TRY(tmt_schemes_mark_onnx(input->model, &onnx.scaled, err));
	tmt_buffer_add_byte(&onnx.attributes, TMT_CBOR_BREAK);
	return tmt_model_keep(input->model, &onnx.attributes, &input->model->attributes, err);
}

const struct tmt_format tmt_format_onnx = {
	.name = "onnx",
	.file_names = { "*.onnx" },
	.global_attributes = model_keys,
	.needs_usual_name = true,
	.probe = onnx_probe,
	.read = onnx_read,
};
