#include "tree/index.h"

#include "base/json.h"
#include "tree/node.h"

struct tmt_span tmt_index_type_of(const struct tmt_tensor *tensor)
{
	return tmt_tensor_is_file(tensor) ? tmt_part_type_name(tensor->parts) : tensor->layout;
}

struct tmt_span tmt_index_encoding_of(const struct tmt_tensor *tensor)
{
	struct tmt_span first = tmt_part_encoding_name(tensor->parts);
	for (size_t i = 1; i < tensor->part_count; i++)
		if (!tmt_span_equal(tmt_part_encoding_name(&tensor->parts[i]), first))
			return TMT_SPAN("mixed");
	return first;
}

/* Sorting is quicker with the names at hand. */
struct named_node {
	struct tmt_span name;
	const struct tmt_node *node;
};

/* How much of two names has no say in their order. Most have a long start in common. */
static size_t shared_start(struct tmt_span a, struct tmt_span b)
{
	size_t most = tmt_min(a.len, b.len), len = 0;
	while (most - len >= sizeof(uint64_t) &&
	       tmt_load_le64(a.bytes + len) == tmt_load_le64(b.bytes + len))
		len += sizeof(uint64_t);
	while (len < most && a.bytes[len] == b.bytes[len])
		len++;
	while (len > 0 && a.bytes[len - 1] >= '0' && a.bytes[len - 1] <= '9')
		len--;
	return len;
}

static int compare_nodes(const void *left, const void *right)
{
	const struct named_node *a = left, *b = right;
	size_t skip = shared_start(a->name, b->name);
	int order = tmt_span_compare_natural(tmt_span_after(a->name, skip),
					     tmt_span_after(b->name, skip));
	return order ? order : tmt_order(a->node->inode, b->node->inode);
}

static bool visit_locked(struct tmt_tree *tree, tmt_index_visitor *visit, void *context)
{
	TMT_BUFFER(nodes);
	TMT_BUFFER(path);
	for (struct tmt_node *node = tree->nodes; node; node = node->next)
		if (node->record.role == TMT_TENSOR)
			tmt_buffer_add(&nodes,
				       &(struct named_node){ node->record.tensor->name, node },
				       sizeof(struct named_node));
	tmt_buffer_sort(&nodes, sizeof(struct named_node), compare_nodes);
	for (size_t i = 0; i < TMT_ITEM_COUNT(&nodes, struct named_node); i++) {
		const struct tmt_node *node = TMT_ITEMS(&nodes, struct named_node)[i].node;
		path.len = 0;
		tmt_node_add_path(&path, node);
		visit(context, node->record.tensor, tmt_buffer_span(&path));
	}
	return !nodes.failed && !path.failed;
}

bool tmt_index_visit(struct tmt_tree *tree, tmt_index_visitor *visit, void *context)
{
	TMT_LOCKED(&tree->lock);
	return visit_locked(tree, visit, context);
}

static void add_text_field(struct tmt_buffer *out, const char *opening, struct tmt_span text)
{
	tmt_buffer_add_string(out, opening);
	if (text.bytes)
		tmt_json_add_string(out, text);
	else
		tmt_buffer_add_string(out, "null");
}

static void add_storage_fields(struct tmt_buffer *out, const struct tmt_tensor *tensor)
{
	tmt_buffer_add_string(out, ", \"size\": ");
	tmt_buffer_add_u64(out, tmt_tensor_size(tensor));
	add_text_field(out, ", \"encoding\": ", tmt_index_encoding_of(tensor));
	tmt_buffer_add_string(out, ", \"stored_size\": ");
	tmt_buffer_add_u64(out, tmt_tensor_stored_size(tensor));
}

static void add_attributes_field(struct tmt_buffer *out, struct tmt_span attributes)
{
	tmt_buffer_add_string(out, ", \"attributes\": ");
	if (attributes.bytes)
		tmt_json_add_cbor(out, attributes);
	else
		tmt_buffer_add_string(out, "{}");
}

static void add_parts_field(struct tmt_buffer *out, const struct tmt_tensor *tensor)
{
	tmt_buffer_add_string(out, ", \"parts\": [");
	for (size_t i = 0; i < tensor->part_count; i++) {
		add_text_field(out, i ? ", {\"name\": " : "{\"name\": ", tensor->parts[i].name);
		add_text_field(out, ", \"dtype\": ", tmt_part_type_name(&tensor->parts[i]));
		add_storage_fields(
			out, &(struct tmt_tensor){ .parts = &tensor->parts[i], .part_count = 1 });
		tmt_buffer_add_byte(out, '}');
	}
	tmt_buffer_add_byte(out, ']');
}

/* Starts the next member of the list that `out` ends in, on a line of its own. */
static void start_member(struct tmt_buffer *out)
{
	bool is_first = tmt_span_ends(tmt_buffer_span(out), "[");
	tmt_buffer_add_string(out, is_first ? "\n  " : ",\n  ");
}

static void add_tensor_json(void *out, const struct tmt_tensor *tensor, struct tmt_span path)
{
	bool is_file = tmt_tensor_is_file(tensor);
	start_member(out);
	add_text_field(out, "{\"name\": ", tensor->name);
	add_text_field(out, ", \"path\": ", path);
	add_text_field(out,
		       ", \"dtype\": ", is_file ? tmt_part_type_name(tensor->parts) : TMT_NO_SPAN);
	tmt_buffer_add_string(out, ", \"shape\": ");
	tmt_tensor_add_shape(out, tensor);
	add_text_field(out, ", \"layout\": ", tensor->layout);
	add_storage_fields(out, tensor);
	add_attributes_field(out, tensor->attributes);
	if (!is_file)
		add_parts_field(out, tensor);
	if (tmt_tensor_fault(tensor).bytes)
		add_text_field(out, ", \"error\": ", tmt_tensor_fault(tensor));
	tmt_buffer_add_byte(out, '}');
}

void tmt_index_add_json(struct tmt_buffer *out, struct tmt_tree *tree)
{
	const struct tmt_catalog *catalog = tree->container->catalog;
	add_text_field(out, "{\"format\": ", tmt_span_of(catalog->format));
	add_attributes_field(out, tree->attributes);
	tmt_buffer_add_string(out, ",\n \"tensors\": [");
	if (!visit_locked(tree, add_tensor_json, out))
		out->failed = true;
	tmt_buffer_add_string(out, "],\n \"skipped\": [");
	for (size_t i = 0; i < TMT_ITEM_COUNT(&catalog->skipped, struct tmt_skipped); i++) {
		const struct tmt_skipped *skipped =
			&TMT_ITEMS(&catalog->skipped, struct tmt_skipped)[i];
		start_member(out);
		add_text_field(out, "{\"name\": ", skipped->name);
		add_text_field(out, ", \"why\": ", tmt_span_of(skipped->why));
		tmt_buffer_add_byte(out, '}');
	}
	tmt_buffer_add_string(out, "]}\n");
}

static void add_tensor_tsv(void *out, const struct tmt_tensor *tensor, struct tmt_span path)
{
	tmt_buffer_add_escaped(out, path);
	tmt_buffer_add_byte(out, '\t');
	tmt_buffer_add_escaped(out, tmt_index_type_of(tensor));
	tmt_buffer_add_byte(out, '\t');
	tmt_tensor_add_shape(out, tensor);
	tmt_buffer_add_byte(out, '\t');
	tmt_buffer_add_u64(out, tmt_tensor_size(tensor));
	tmt_buffer_add_byte(out, '\n');
}

void tmt_index_add_tsv(struct tmt_buffer *out, struct tmt_tree *tree)
{
	if (!visit_locked(tree, add_tensor_tsv, out))
		out->failed = true;
}
