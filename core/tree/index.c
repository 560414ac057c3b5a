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

/* A tensor as it was when the list was made. Sorting is quicker with the name at hand. */
struct item {
	struct tmt_span name, path;
	struct tmt_tensor *tensor;
	uint64_t inode;
	bool is_clone;
};

/* All that the index shows, so that it can be sorted and written without the tree's lock. */
struct list {
	struct tmt_buffer items;
	struct tmt_span attributes;
	struct tmt_arena arena;
};

static void list_free(struct list *list)
{
	for (size_t i = 0; i < TMT_ITEM_COUNT(&list->items, struct item); i++)
		if (TMT_ITEMS(&list->items, struct item)[i].is_clone)
			free(TMT_ITEMS(&list->items, struct item)[i].tensor);
	tmt_buffer_free(&list->items);
	tmt_arena_free(&list->arena);
}
#define LIST(name) TMT_CLEANUP(list_free) struct list name = { 0 }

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

static int compare_items(const void *left, const void *right)
{
	const struct item *a = left, *b = right;
	size_t skip = shared_start(a->name, b->name);
	int order = tmt_span_compare_natural(tmt_span_after(a->name, skip),
					     tmt_span_after(b->name, skip));
	return order ? order : tmt_order(a->inode, b->inode);
}

static bool add_item(struct list *list, const struct tmt_node *node, struct tmt_buffer *path)
{
	struct item *item = tmt_buffer_extend(&list->items, sizeof(*item));
	if (!item)
		return false;
	path->len = 0;
	tmt_node_add_path(path, node);
	/* Only an edit frees a record's tensor, and never one of the model's. */
	bool needs_clone = node->record.is_owned && node->tree->editor.store;
	*item = (struct item){
		.path = tmt_arena_copy(&list->arena, tmt_buffer_span(path)),
		.tensor = needs_clone ? tmt_tensor_copy(node->record.tensor) : node->record.tensor,
		.inode = node->inode,
		.is_clone = needs_clone,
	};
	if (item->tensor)
		item->name = item->tensor->name;
	return item->tensor && item->path.bytes && !path->failed;
}

static bool make_list(struct list *list, struct tmt_tree *tree)
{
	TMT_BUFFER(path);
	TMT_LOCKED(&tree->lock);
	list->attributes = tree->attributes;
	if (tree->attribute_bytes.len > 0 &&
	    !(list->attributes = tmt_arena_copy(&list->arena, tree->attributes)).bytes)
		return false;
	for (const struct tmt_node *node = tree->nodes; node; node = node->next)
		if (node->record.role == TMT_TENSOR && !add_item(list, node, &path))
			return false;
	return true;
}

static void visit_in_order(struct list *list, tmt_index_visitor *visit, void *context)
{
	tmt_buffer_sort(&list->items, sizeof(struct item), compare_items);
	const struct item *items = TMT_ITEMS(&list->items, struct item);
	for (size_t i = 0; i < TMT_ITEM_COUNT(&list->items, struct item); i++)
		visit(context, items[i].tensor, items[i].path);
}

bool tmt_index_visit(struct tmt_tree *tree, tmt_index_visitor *visit, void *context)
{
	LIST(list);
	if (!make_list(&list, tree))
		return false;
	visit_in_order(&list, visit, context);
	return true;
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
	const struct tmt_model *model = tree->container->model;
	LIST(list);
	if (!make_list(&list, tree)) {
		out->failed = true;
		return;
	}
	add_text_field(out, "{\"format\": ", tmt_span_of(model->format));
	add_attributes_field(out, list.attributes);
	tmt_buffer_add_string(out, ",\n \"tensors\": [");
	visit_in_order(&list, add_tensor_json, out);
	tmt_buffer_add_string(out, "],\n \"skipped\": [");
	for (size_t i = 0; i < TMT_ITEM_COUNT(&model->skipped, struct tmt_skipped); i++) {
		const struct tmt_skipped *skipped =
			&TMT_ITEMS(&model->skipped, struct tmt_skipped)[i];
		start_member(out);
		add_text_field(out, "{\"name\": ", skipped->name);
		add_text_field(out, ", \"why\": ", tmt_span_of(skipped->why));
		tmt_buffer_add_byte(out, '}');
	}
	tmt_buffer_add_string(out, "]}\n");
}

/* A spreadsheet runs a cell that starts so, at once or after it has dropped spaces or quotes. */
static bool may_be_formula(struct tmt_span cell)
{
	return cell.len > 0 && cell.bytes[0] && strchr("=+-@\" ", cell.bytes[0]);
}

static void add_tensor_tsv(void *out, const struct tmt_tensor *tensor, struct tmt_span path)
{
	struct tmt_span type = tmt_index_type_of(tensor);
	tmt_buffer_add_string(out, may_be_formula(path) ? "./" : "");
	tmt_buffer_add_escaped(out, path);
	tmt_buffer_add_byte(out, '\t');
	if (may_be_formula(type)) {
		tmt_buffer_printf(out, "%%%02X", (unsigned)type.bytes[0]);
		type = tmt_span_after(type, 1);
	}
	tmt_buffer_add_escaped(out, type);
	tmt_buffer_add_byte(out, '\t');
	tmt_tensor_add_shape(out, tensor);
	tmt_buffer_add_byte(out, '\t');
	tmt_buffer_add_u64(out, tmt_tensor_size(tensor));
	tmt_buffer_add_byte(out, '\n');
}

void tmt_index_add_tsv(struct tmt_buffer *out, struct tmt_tree *tree)
{
	if (!tmt_index_visit(tree, add_tensor_tsv, out))
		out->failed = true;
}
