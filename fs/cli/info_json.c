/* What info --json prints. tensormount(1) gives the fields. */
#include "cli/info.h"
#include "cli/report.h"

/* A longer array, such as a vocabulary, is cut to this many members. */
enum { MAX_MEMBERS = 64 };

static void add_total(struct tmt_buffer *out, const struct tmt_total *total)
{
	report_count(out, "tensors", total->tensors);
	report_count(out, "parameters", total->parameters);
	report_count(out, "size", total->size);
}

static void add_attribute(struct tmt_buffer *out, const struct info_attribute *attribute)
{
	report_open(out, NULL, '{');
	report_span(out, "key", attribute->key);
	report_span(out, "type", attribute->type);
	if (tmt_cbor_kind(attribute->value) == TMT_CBOR_ARRAY) {
		struct tmt_cbor_cursor cursor = tmt_cbor_enter(attribute->value);
		struct tmt_span member;
		report_count(out, "length", tmt_cbor_count(attribute->value));
		report_open(out, "value", '[');
		for (size_t i = 0; i < MAX_MEMBERS && tmt_cbor_next(&cursor, &member); i++)
			report_item(out, NULL, member);
		report_close(out, ']');
	} else {
		report_item(out, "value", attribute->value);
	}
	report_close(out, '}');
}

static void add_summary(struct tmt_buffer *out, const struct info *info)
{
	const struct tmt_description *description = &info->description;
	report_string(out, "format", info->model->format);
	report_span(out, "architecture", description->architecture);
	report_open(out, "figures", '{');
	TMT_FOR_EACH(figure, description->figures, description->figure_count)
		report_count(out, figure->name, figure->value);
	report_close(out, '}');
	report_span(out, "quantization",
		    description->quantization.len ? tmt_buffer_span(&description->quantization) :
						    TMT_NO_SPAN);
	add_total(out, &info->totals.all);
	report_count(out, "stored_size", info->totals.stored_size);
	report_open(out, "types", '[');
	TMT_FOR_EACH(total, info->totals.types, info->totals.type_count) {
		report_open(out, NULL, '{');
		report_span(out, "type", total->type);
		add_total(out, total);
		report_close(out, '}');
	}
	report_close(out, ']');
}

static void add_problem(struct tmt_buffer *out, struct tmt_span name, struct tmt_span why)
{
	report_open(out, NULL, '{');
	report_span(out, "name", name);
	report_span(out, "why", why);
	report_close(out, '}');
}

void info_add_json(struct tmt_buffer *out, const struct info *info)
{
	report_open(out, NULL, '{');
	add_summary(out, info);
	report_open(out, "attributes", '[');
	TMT_FOR_ITEMS(struct info_attribute, attribute, &info->attributes)
		add_attribute(out, attribute);
	report_close(out, ']');
	report_open(out, "files", '[');
	TMT_FOR_SIDE_FILES(file, info->model)
	{
		report_open(out, NULL, '{');
		report_span(out, "name", file->name);
		report_count(out, "size", file->parts->size);
		report_close(out, '}');
	}
	report_close(out, ']');
	report_open(out, "states", '[');
	TMT_FOR_STATES(state, &info->history)
		report_span(out, NULL, state->name);
	report_close(out, ']');
	report_open(out, "skipped", '[');
	TMT_FOR_SKIPPED(entry, info->model)
		add_problem(out, entry->name, tmt_span_of(entry->why));
	report_close(out, ']');
	report_open(out, "unreadable", '[');
	TMT_FOR_TENSORS(tensor, info->model)
		if (tmt_tensor_fault(tensor).bytes)
			add_problem(out, tensor->name, tmt_tensor_fault(tensor));
	tmt_buffer_add_string(out, "]}\n");
}
