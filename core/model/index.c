#include "model/index.h"

#include "base/json.h"
#include "model/location.h"
#include "model/wanted.h"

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

static int compare_tensors(const void *left, const void *right)
{
	const struct tmt_tensor *a = *(const struct tmt_tensor *const *)left;
	const struct tmt_tensor *b = *(const struct tmt_tensor *const *)right;
	size_t skip = shared_start(a->name, b->name);
	int order = tmt_span_compare_natural(tmt_span_after(a->name, skip),
					     tmt_span_after(b->name, skip));
	return order ?: tmt_order((uintptr_t)a, (uintptr_t)b);
}

void tmt_index_sort(struct tmt_buffer *out, const struct tmt_model *model)
{
	TMT_FOR_TENSORS(tensor, model)
		tmt_buffer_add(out, &tensor, sizeof(struct tmt_tensor *));
	tmt_buffer_sort(out, sizeof(struct tmt_tensor *), compare_tensors);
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

static void add_location_fields(struct tmt_buffer *out, const struct tmt_part *part,
				struct tmt_locator *locator)
{
	struct tmt_span path = tmt_locator_find(locator, part);
	/* JSON cannot hold a path that is not UTF-8. */
	if (!path.bytes || !tmt_utf8_valid(path))
		return;
	add_text_field(out, ", \"source\": ", path);
	tmt_buffer_add_string(out, ", \"offset\": ");
	tmt_buffer_add_u64(out, part->offset);
}

static void add_attributes_field(struct tmt_buffer *out, struct tmt_span attributes)
{
	tmt_buffer_add_string(out, ", \"attributes\": ");
	if (attributes.bytes)
		tmt_json_add_cbor(out, attributes);
	else
		tmt_buffer_add_string(out, "{}");
}

/* Leaves out the attributes that only store a wanted type, which are not the user's. */
static void add_own_attributes(struct tmt_buffer *out, struct tmt_span attributes)
{
	static const char *const hidden[] = { TMT_WANTED_KEY, TMT_WANTED_DIRECTORY_KEY };
	struct tmt_error ignored;
	struct tmt_wanted wanted;
	TMT_BUFFER(rest);
	for (size_t i = 0; attributes.bytes && i < TMT_COUNT(hidden); i++)
		if (tmt_wanted_get(attributes, hidden[i], &wanted))
			out->failed |=
				tmt_wanted_set(&attributes, &rest, hidden[i], NULL, &ignored) < 0;
	add_attributes_field(out, attributes);
}

/* Starts the next member of the list that `out` ends in, on a line of its own. */
static void start_member(struct tmt_buffer *out)
{
	bool is_first = tmt_span_ends(tmt_buffer_span(out), "[");
	tmt_buffer_add_string(out, is_first ? "\n  " : ",\n  ");
}

static void add_tensor_json(struct tmt_buffer *out, const struct tmt_tensor *tensor,
			    struct tmt_locator *locator)
{
	bool is_file = tmt_tensor_is_file(tensor);
	start_member(out);
	add_text_field(out, "{\"name\": ", tensor->name);
	add_text_field(out, ", \"path\": ", tensor->path);
	add_text_field(out,
		       ", \"dtype\": ", is_file ? tmt_part_type_name(tensor->parts) : TMT_NO_SPAN);
	tmt_buffer_add_string(out, ", \"shape\": ");
	tmt_tensor_add_shape(out, tensor);
	add_text_field(out, ", \"layout\": ", tensor->layout);
	add_storage_fields(out, tensor);
	if (is_file)
		add_location_fields(out, tensor->parts, locator);
	add_own_attributes(out, tensor->attributes);
	if (!is_file) {
		tmt_buffer_add_string(out, ", \"parts\": [");
		TMT_FOR_PARTS(part, tensor) {
			add_text_field(out, part > tensor->parts ? ", {\"name\": " : "{\"name\": ",
				       part->name);
			add_text_field(out, ", \"dtype\": ", tmt_part_type_name(part));
			add_storage_fields(out,
					   &(struct tmt_tensor){ .parts = part, .part_count = 1 });
			add_location_fields(out, part, locator);
			tmt_buffer_add_byte(out, '}');
		}
		tmt_buffer_add_byte(out, ']');
	}
	if (tmt_tensor_fault(tensor).bytes)
		add_text_field(out, ", \"error\": ", tmt_tensor_fault(tensor));
	tmt_buffer_add_byte(out, '}');
}

static void add_tensors_json(struct tmt_buffer *out, const struct tmt_model *model)
{
	TMT_BUFFER(sorted);
	TMT_LOCATOR(locator);
	tmt_index_sort(&sorted, model);
	TMT_FOR_ITEMS(const struct tmt_tensor *, tensor, &sorted)
		add_tensor_json(out, *tensor, &locator);
	out->failed |= sorted.failed;
}

void tmt_index_add_json(struct tmt_buffer *out, const struct tmt_model *model)
{
	add_text_field(out, "{\"format\": ", tmt_span_of(model->format));
	add_attributes_field(out, model->attributes);
	tmt_buffer_add_string(out, ",\n \"tensors\": [");
	add_tensors_json(out, model);
	tmt_buffer_add_string(out, "],\n \"files\": [");
	TMT_FOR_SIDE_FILES(file, model)
	{
		start_member(out);
		add_text_field(out, "{\"name\": ", file->name);
		tmt_buffer_printf(out, ", \"size\": %" PRIu64 "}", file->parts->size);
	}
	tmt_buffer_add_string(out, "],\n \"skipped\": [");
	TMT_FOR_SKIPPED(skipped, model) {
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

static void add_tensor_tsv(struct tmt_buffer *out, const struct tmt_tensor *tensor)
{
	struct tmt_span type = tmt_index_type_of(tensor);
	tmt_buffer_add_string(out, may_be_formula(tensor->path) ? "./" : "");
	tmt_buffer_add_escaped(out, tensor->path);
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

void tmt_index_add_tsv(struct tmt_buffer *out, const struct tmt_model *model)
{
	TMT_BUFFER(sorted);
	tmt_index_sort(&sorted, model);
	TMT_FOR_ITEMS(const struct tmt_tensor *, tensor, &sorted)
		add_tensor_tsv(out, *tensor);
	out->failed |= sorted.failed;
}
