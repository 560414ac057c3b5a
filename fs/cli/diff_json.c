/* What diff prints with --json. tensormount-json(5) gives the fields. */
#include "cli/diff.h"
#include "cli/report.h"

#include <math.h>

/* Only folders that are compared file by file have a "file". */
static void open_row(struct tmt_buffer *json, struct tmt_span file)
{
	report_open(json, NULL, '{');
	if (file.bytes)
		report_span(json, "file", file);
}

static void add_side(struct tmt_buffer *json, const char *key, const struct tmt_tensor *tensor,
		     bool with_name)
{
	if (!tensor) {
		report_null(json, key);
		return;
	}
	report_open(json, key, '{');
	if (with_name)
		report_span(json, "name", tensor->name);
	report_type_fields(json, tensor);
	report_close(json, '}');
}

static void add_ratio(struct tmt_buffer *json, const char *key, double ratio)
{
	if (isfinite(ratio))
		report_number(json, key, ratio);
	else
		report_null(json, key);
}

static void add_distance(struct tmt_buffer *json, const struct tmt_distance *distance)
{
	if (!distance) {
		report_null(json, "values");
		return;
	}
	report_open(json, "values", '{');
	report_count(json, "count", distance->count);
	report_count(json, "differing", distance->differing);
	report_count(json, "nonfinite", distance->nonfinite);
	report_number(json, "max", distance->largest);
	report_number(json, "rms", tmt_distance_rms(distance));
	add_ratio(json, "relative", tmt_distance_relative(distance));
	add_ratio(json, "cosine", tmt_distance_cosine(distance));
	report_close(json, '}');
}

static void add_tensor(struct tmt_buffer *json, const struct tmt_difference *difference,
		       bool names_sides)
{
	static const char *const changes[] = { "dtype", "shape", "layout", "values", "bytes" };
	const struct tmt_pair *pair = difference->pair;
	open_row(json, tmt_pair_first(pair)->container->file);
	report_span(json, "name", tmt_pair_first(pair)->name);
	report_string(json, "status", diff_status_word(diff_status_of(difference)));
	report_open(json, "changes", '[');
	for (size_t i = 0; i < TMT_COUNT(changes); i++)
		if (difference->changes >> i & 1)
			report_string(json, NULL, changes[i]);
	report_close(json, ']');
	add_side(json, "a", pair->sides[TMT_SIDE_A].tensor, names_sides);
	add_side(json, "b", pair->sides[TMT_SIDE_B].tensor, names_sides);
	add_distance(json, difference->has_distance ? &difference->distance : NULL);
	report_string(json, "error", difference->failure);
	report_close(json, '}');
}

static void add_attribute(struct tmt_buffer *json, const struct tmt_changed_attribute *attribute)
{
	open_row(json, attribute->file);
	report_span(json, "key", attribute->key);
	report_string(
		json, "status",
		diff_status_word(diff_status_by_sides(attribute->a.bytes, attribute->b.bytes)));
	report_item(json, "a", attribute->a);
	report_item(json, "b", attribute->b);
	report_close(json, '}');
}

static void add_file(struct tmt_buffer *json, const struct tmt_changed_file *file)
{
	report_open(json, NULL, '{');
	report_span(json, "name", file->name);
	report_string(json, "status",
		      diff_status_word(diff_status_by_sides(file->is_in[TMT_SIDE_A],
							    file->is_in[TMT_SIDE_B])));
	report_close(json, '}');
}

static void add_skipped(struct tmt_buffer *json, const struct tmt_batch *batch, const char *side)
{
	for (size_t i = 0; i < tmt_batch_count(batch); i++)
		TMT_FOR_SKIPPED(skipped, tmt_batch_at(batch, i)->model) {
			open_row(json, tmt_batch_at(batch, i)->file);
			report_string(json, "side", side);
			report_span(json, "name", skipped->name);
			report_string(json, "why", skipped->why);
			report_close(json, '}');
		}
}

void diff_add_json(struct tmt_buffer *out, const struct tmt_diff *diff,
		   const struct diff_summary *summary, bool names_sides)
{
	report_open(out, NULL, '{');
	report_bool(out, "equal", summary->are_equal);
	report_open(out, "tensors", '[');
	TMT_FOR_ITEMS(struct tmt_difference, difference, &diff->tensors)
		add_tensor(out, difference, names_sides);
	report_close(out, ']');
	report_open(out, "attributes", '[');
	TMT_FOR_ITEMS(struct tmt_changed_attribute, attribute, &diff->attributes)
		add_attribute(out, attribute);
	report_close(out, ']');
	report_open(out, "files", '[');
	TMT_FOR_ITEMS(struct tmt_changed_file, file, &diff->files)
		add_file(out, file);
	report_close(out, ']');
	report_open(out, "skipped", '[');
	add_skipped(out, &diff->sides.batches[TMT_SIDE_A], "a");
	add_skipped(out, &diff->sides.batches[TMT_SIDE_B], "b");
	tmt_buffer_add_string(out, "]}\n");
}
