#include "cli/report.h"

#include "base/json.h"
#include "messages.h"
#include "model/index.h"

static void start_value(struct tmt_buffer *out, const char *key, const char *spacing)
{
	struct tmt_span so_far = tmt_buffer_span(out);
	bool is_first = so_far.len == 0 || strchr("[{", so_far.bytes[so_far.len - 1]);
	if (!is_first)
		tmt_buffer_add_byte(out, ',');
	tmt_buffer_add_string(out, spacing ?: is_first ? "" : " ");
	if (key)
		tmt_buffer_printf(out, "\"%s\": ", key);
}

void report_open(struct tmt_buffer *out, const char *key, char bracket)
{
	bool is_row = !key && out->len > 0;
	start_value(out, key, is_row ? "\n  " : NULL);
	tmt_buffer_add_byte(out, (unsigned char)bracket);
}

void report_close(struct tmt_buffer *out, char bracket)
{
	tmt_buffer_add_byte(out, (unsigned char)bracket);
}

static void report_word(struct tmt_buffer *out, const char *key, const char *word)
{
	start_value(out, key, NULL);
	tmt_buffer_add_string(out, word);
}

void report_list(struct tmt_buffer *out, const char *key, const struct tmt_buffer *list)
{
	report_word(out, key, "");
	tmt_buffer_add_span(out, tmt_buffer_span(list));
	report_close(out, ']');
	out->failed |= list->failed;
}

void report_null(struct tmt_buffer *out, const char *key)
{
	report_word(out, key, "null");
}

void report_bool(struct tmt_buffer *out, const char *key, bool value)
{
	report_word(out, key, value ? "true" : "false");
}

void report_count(struct tmt_buffer *out, const char *key, uint64_t value)
{
	start_value(out, key, NULL);
	tmt_buffer_add_u64(out, value);
}

void report_item(struct tmt_buffer *out, const char *key, struct tmt_span cbor)
{
	report_word(out, key, cbor.bytes ? "" : "null");
	if (cbor.bytes)
		tmt_json_add_cbor(out, cbor);
}

void report_number(struct tmt_buffer *out, const char *key, double value)
{
	uint8_t item[TMT_CBOR_HEAD_MAX];
	size_t len = tmt_cbor_encode_float(item, value);
	report_item(out, key, (struct tmt_span){ (const char *)item, len });
}

void report_span(struct tmt_buffer *out, const char *key, struct tmt_span text)
{
	report_word(out, key, text.bytes ? "" : "null");
	if (text.bytes)
		tmt_json_add_string(out, text);
}

void report_string(struct tmt_buffer *out, const char *key, const char *text)
{
	report_span(out, key, text ? tmt_span_of(text) : TMT_NO_SPAN);
}

void report_type_fields(struct tmt_buffer *out, const struct tmt_tensor *tensor)
{
	report_span(out, "dtype",
		    tmt_tensor_is_file(tensor) ? tmt_part_type_name(tensor->parts) : TMT_NO_SPAN);
	start_value(out, "shape", NULL);
	tmt_tensor_add_shape(out, tensor);
	report_span(out, "layout", tensor->layout);
}

void report_open_tensor(struct tmt_buffer *out, const struct tmt_selected *selected)
{
	report_open(out, NULL, '{');
	report_span(out, "file", selected->container->file);
	report_span(out, "name", selected->tensor->name);
}

void report_skipped(struct tmt_buffer *out, const struct tmt_model *model, const char *origin_key,
		    struct tmt_span origin)
{
	TMT_FOR_SKIPPED(skipped, model) {
		report_open(out, NULL, '{');
		report_span(out, origin_key, origin);
		report_span(out, "name", skipped->name);
		report_string(out, "why", skipped->why);
		report_close(out, '}');
	}
}

size_t report_all_skipped(struct tmt_buffer *out, const struct tmt_batch *batch)
{
	size_t count = 0;
	report_open(out, "skipped", '[');
	for (size_t i = 0; i < tmt_batch_count(batch); i++) {
		const struct tmt_container *container = tmt_batch_at(batch, i);
		report_skipped(out, container->model, "file", container->file);
		count += TMT_ITEM_COUNT(&container->model->skipped, struct tmt_skipped);
	}
	report_close(out, ']');
	return count;
}

struct tmt_span report_type_of(const struct tmt_tensor *tensor)
{
	return tmt_span_equal(tensor->layout, TMT_DENSE) ? tmt_index_type_of(tensor) :
							   tensor->layout;
}

void report_add_type_cells(struct table *table, const struct tmt_tensor *tensor)
{
	table_add(table, report_type_of(tensor));
	tmt_tensor_add_shape(&table->cells, tensor);
	table_end_cell(table);
}

void report_add_path(struct tmt_buffer *out, const struct tmt_selected *selected)
{
	if (selected->container->file.bytes) {
		tmt_buffer_add_escaped(out, selected->container->file);
		tmt_buffer_add_byte(out, '/');
	}
	tmt_buffer_add_escaped(out, selected->tensor->path);
}

void report_tensor_failure(const struct tmt_selected *selected, const char *failure)
{
	struct tmt_error err;
	tmt_error_set(&err, "%s", failure);
	tmt_fail_in_tensor(&err, 0, selected->container, selected->tensor);
	messages_fail(&err);
}

int report_exit_status(const struct invocation *invocation, const struct tmt_batch *batch,
		       struct tmt_error *err)
{
	if (!invocation->skip_unreadable)
		TMT_TRY(tmt_batch_check_loss(batch, err));
	return batch->is_incomplete ? EXIT_FAILURE : EXIT_SUCCESS;
}

void report_add_counted(struct tmt_buffer *out, uint64_t count, const char *noun)
{
	tmt_buffer_printf(out, "%" PRIu64 " %s%s", count, noun, count == 1 ? "" : "s");
}
