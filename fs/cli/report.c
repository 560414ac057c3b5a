#include "cli/report.h"

#include "base/cbor_write.h"
#include "base/json.h"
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

void report_form(struct tmt_buffer *out, const struct tmt_tensor *tensor)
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
	report_span(out, "file", selected->model->file);
	report_span(out, "name", selected->tensor->name);
}

void report_skipped(struct tmt_buffer *out, const struct tmt_model *model, const char *origin_key,
		    struct tmt_span origin)
{
	const struct tmt_skipped *skipped = TMT_ITEMS(&model->skipped, struct tmt_skipped);
	for (size_t i = 0; i < TMT_ITEM_COUNT(&model->skipped, struct tmt_skipped); i++) {
		report_open(out, NULL, '{');
		report_span(out, origin_key, origin);
		report_span(out, "name", skipped[i].name);
		report_string(out, "why", skipped[i].why);
		report_close(out, '}');
	}
}

size_t report_all_skipped(struct tmt_buffer *out, const struct tmt_models *models)
{
	size_t count = 0;
	report_open(out, "skipped", '[');
	for (size_t i = 0; i < tmt_models_count(models); i++) {
		const struct tmt_model_file *model = tmt_models_at(models, i);
		report_skipped(out, model->container->model, "file", model->file);
		count += TMT_ITEM_COUNT(&model->container->model->skipped, struct tmt_skipped);
	}
	report_close(out, ']');
	return count;
}

struct tmt_span report_type_of(const struct tmt_tensor *tensor)
{
	return tmt_span_equal(tensor->layout, TMT_DENSE) ? tmt_index_type_of(tensor) :
							   tensor->layout;
}

void report_add_counted(struct tmt_buffer *out, uint64_t count, const char *noun)
{
	tmt_buffer_printf(out, "%" PRIu64 " %s%s", count, noun, count == 1 ? "" : "s");
}
