/* The command diff: prints how two models differ, as a table or as JSON. */
#include "batch/diff.h"
#include "base/json.h"
#include "cli/command.h"
#include "cli/progress_bar.h"
#include "cli/report.h"
#include "messages.h"

/* As diff(1). */
enum { EXIT_DIFFERENT = 1, EXIT_TROUBLE = 2 };
enum { SIDES = 2 };
/* In bytes: how much of a value is shown, and how much of that precedes the first difference. */
enum { EXCERPT = 40, LEAD = 12 };

enum status { ADDED, REMOVED, CHANGED, UNREADABLE, EQUAL, STATUSES };

static const struct {
	const char *word;
	enum style style;
} statuses[STATUSES] = {
	[ADDED] = { "added", STYLE_GREEN },	 [REMOVED] = { "removed", STYLE_RED },
	[CHANGED] = { "changed", STYLE_YELLOW }, [UNREADABLE] = { "unreadable", STYLE_RED },
	[EQUAL] = { "equal", STYLE_PLAIN },
};

struct results {
	/* Each starts with its list's bracket, if JSON is wanted. */
	struct tmt_buffer json, attribute_json, file_json;
	struct table table, attribute_table, file_table;
	size_t counts[STATUSES];
	size_t attributes, files; /* that differ */
	size_t lost;		  /* skipped arrays, unless the user accepts that */
};

static void results_free(struct results *results)
{
	tmt_buffer_free(&results->json);
	tmt_buffer_free(&results->attribute_json);
	tmt_buffer_free(&results->file_json);
	table_free(&results->file_table);
	table_free(&results->table);
	table_free(&results->attribute_table);
}

static enum status status_of(const struct tmt_difference *difference)
{
	if (!difference->a || !difference->b)
		return difference->a ? REMOVED : ADDED;
	return difference->failure ? UNREADABLE : difference->changes ? CHANGED : EQUAL;
}

static void add_side(struct tmt_buffer *json, const char *key, const struct tmt_tensor *tensor)
{
	if (!tensor) {
		report_null(json, key);
		return;
	}
	report_open(json, key, '{');
	report_type_fields(json, tensor);
	report_close(json, '}');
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
	report_close(json, '}');
}

static void add_object(struct tmt_buffer *json, const struct tmt_difference *difference)
{
	static const char *const changes[] = { "dtype", "shape", "layout", "values", "bytes" };
	report_open(json, NULL, '{');
	report_span(json, "name", (difference->a ?: difference->b)->name);
	report_string(json, "status", statuses[status_of(difference)].word);
	report_open(json, "changes", '[');
	for (size_t i = 0; i < TMT_COUNT(changes); i++)
		if (difference->changes >> i & 1)
			report_string(json, NULL, changes[i]);
	report_close(json, ']');
	add_side(json, "a", difference->a);
	add_side(json, "b", difference->b);
	add_distance(json, difference->distance);
	report_string(json, "error", difference->failure);
	report_close(json, '}');
}

static void add_type(struct tmt_buffer *out, const struct tmt_tensor *tensor)
{
	tmt_buffer_add_escaped(out, report_type_of(tensor));
}

/* Adds a cell that describes the tensor, as "A -> B" if it has one of these `changes`. */
static void add_change(struct table *table, const struct tmt_difference *difference,
		       unsigned changes,
		       void (*describe)(struct tmt_buffer *out, const struct tmt_tensor *tensor))
{
	describe(&table->cells, difference->a ?: difference->b);
	if (difference->changes & changes) {
		tmt_buffer_add_string(&table->cells, " -> ");
		describe(&table->cells, difference->b);
	}
	table_end_cell(table);
}

static void add_row(struct table *table, const struct tmt_difference *difference)
{
	const struct tmt_distance *distance = difference->distance;
	table_add(table, tmt_span_of(statuses[status_of(difference)].word));
	table_add(table, (difference->a ?: difference->b)->name);
	add_change(table, difference, TMT_CHANGED_DTYPE | TMT_CHANGED_LAYOUT, add_type);
	add_change(table, difference, TMT_CHANGED_SHAPE, tmt_tensor_add_shape);
	if (distance) {
		table_printf(table, "%" PRIu64 " of %" PRIu64, distance->differing,
			     distance->count);
		table_printf(table, "%.5g", distance->largest);
		table_printf(table, "%.5g", tmt_distance_rms(distance));
		if (distance->nonfinite > 0)
			tmt_buffer_printf(&table->cells, "%" PRIu64 " with NaN or infinity",
					  distance->nonfinite);
	} else if (difference->changes & TMT_CHANGED_BYTES) {
		tmt_buffer_add_string(&table->cells, "its bytes");
	}
	table_end_row(table, statuses[status_of(difference)].style);
}

static void take_result(void *context, const struct tmt_difference *difference)
{
	struct results *results = context;
	results->counts[status_of(difference)]++;
	if (difference->failure)
		tmt_log(TMT_ERROR, "%s", difference->failure);
	if (results->json.len > 0)
		add_object(&results->json, difference);
	else if (status_of(difference) != EQUAL)
		add_row(&results->table, difference);
}

/* Moves an offset back to the start of a UTF-8 character. */
static size_t character_start(struct tmt_span text, size_t at)
{
	while (at > 0 && at < text.len && (text.bytes[at] & 0xc0) == 0x80)
		at--;
	return tmt_min(at, text.len);
}

static void add_excerpt(struct tmt_buffer *out, struct tmt_span text, size_t difference_at)
{
	bool is_cut = text.len > EXCERPT && difference_at > LEAD;
	size_t start = is_cut ? character_start(text, difference_at - LEAD) : 0;
	size_t end = character_start(text, start + EXCERPT);
	tmt_buffer_add_string(out, start > 0 ? "..." : "");
	tmt_buffer_add_escaped(out, (struct tmt_span){ text.bytes + start, end - start });
	tmt_buffer_add_string(out, end < text.len ? "..." : "");
}

/* One value, or both, as JSON. */
static void add_values(struct tmt_buffer *out, struct tmt_span a, struct tmt_span b)
{
	TMT_BUFFER(first);
	TMT_BUFFER(second);
	tmt_json_add_cbor(&first, a.bytes ? a : b);
	if (a.bytes && b.bytes)
		tmt_json_add_cbor(&second, b);
	size_t at = 0;
	while (at < first.len && at < second.len && first.bytes[at] == second.bytes[at])
		at++;
	add_excerpt(out, tmt_buffer_span(&first), at);
	if (second.len > 0) {
		tmt_buffer_add_string(out, " -> ");
		add_excerpt(out, tmt_buffer_span(&second), at);
	}
	out->failed |= first.failed || second.failed;
}

/* Shows long values only around their first difference. */
static void add_attribute_values(struct tmt_buffer *out, struct tmt_span a, struct tmt_span b)
{
	struct tmt_member_difference first;
	uint64_t members = tmt_attribute_members_diff(a, b, &first);
	if (members > 0) {
		tmt_buffer_printf(out, "[%" PRIu64 "] ", first.index);
		add_values(out, first.a, first.b);
		tmt_buffer_printf(out, " (%" PRIu64 " of %" PRIu64 ")", members, tmt_cbor_count(a));
	} else {
		add_values(out, a, b);
	}
}

static void take_attribute(void *context, const struct tmt_attribute_difference *difference)
{
	struct results *results = context;
	results->attributes++;
	enum status status = !difference->a.bytes ? ADDED :
			     !difference->b.bytes ? REMOVED :
						    CHANGED;
	/* A tensor's attribute is shown as NAME/KEY. */
	TMT_BUFFER(key);
	if (difference->tensor) {
		tmt_buffer_add_span(&key, difference->tensor->name);
		tmt_buffer_add_byte(&key, '/');
	}
	tmt_buffer_add_span(&key, difference->key);

	if (results->json.len > 0) {
		struct tmt_buffer *json = &results->attribute_json;
		json->failed |= key.failed;
		report_open(json, NULL, '{');
		report_span(json, "key", tmt_buffer_span(&key));
		report_string(json, "status", statuses[status].word);
		report_item(json, "a", difference->a);
		report_item(json, "b", difference->b);
		report_close(json, '}');
	} else {
		struct table *table = &results->attribute_table;
		table->cells.failed |= key.failed;
		table_add(table, tmt_span_of(statuses[status].word));
		table_add(table, tmt_buffer_span(&key));
		add_attribute_values(&table->cells, difference->a, difference->b);
		table_end_row(table, statuses[status].style);
	}
}

static void take_file(void *context, const struct tmt_tensor *a, const struct tmt_tensor *b)
{
	struct results *results = context;
	enum status status = !a ? ADDED : !b ? REMOVED : CHANGED;
	results->files++;
	if (results->json.len > 0) {
		report_open(&results->file_json, NULL, '{');
		report_span(&results->file_json, "name", (a ?: b)->name);
		report_string(&results->file_json, "status", statuses[status].word);
		report_close(&results->file_json, '}');
	} else {
		table_add(&results->file_table, tmt_span_of(statuses[status].word));
		table_add(&results->file_table, (a ?: b)->name);
		table_end_row(&results->file_table, statuses[status].style);
	}
}

static void sides_free(struct tmt_batch (*sides)[SIDES])
{
	for (size_t i = 0; i < SIDES; i++)
		tmt_batch_free(&(*sides)[i]);
}

static int compare(const struct invocation *invocation, struct tmt_batch sides[static SIDES],
		   struct tmt_comparison *comparison, struct tmt_error *err)
{
	PROGRESS_BAR(bar, "comparing");
	struct tmt_options options = invocation->options;
	options.cache_size /= 2;
	TMT_TRY(tmt_batch_open_model(&sides[1], invocation->operands[1], &options, &comparison->b,
				     err));
	options.overlay = NULL; /* so that "diff BASE BASE -o overlay=FILE" shows what it changes */
	TMT_TRY(tmt_batch_open_model(&sides[0], invocation->operands[0], &options, &comparison->a,
				     err));
	TMT_TRY(tmt_batch_check_globs(sides, SIDES, err));
	comparison->progress = &bar.progress;
	int rc = tmt_diff_run(comparison, err);
	comparison->progress = NULL;
	return rc;
}

static bool tensors_differ(const struct results *results)
{
	const size_t *counts = results->counts;
	return counts[ADDED] + counts[REMOVED] + counts[CHANGED] + counts[UNREADABLE] > 0;
}

static void add_json(struct tmt_buffer *out, const struct results *results,
		     const struct tmt_comparison *comparison, bool are_equal)
{
	report_open(out, NULL, '{');
	report_bool(out, "equal", are_equal);
	report_list(out, "tensors", &results->json);
	report_list(out, "attributes", &results->attribute_json);
	report_list(out, "files", &results->file_json);
	report_open(out, "skipped", '[');
	report_skipped(out, comparison->a->model, "side", TMT_SPAN("a"));
	report_skipped(out, comparison->b->model, "side", TMT_SPAN("b"));
	tmt_buffer_add_string(out, "]}\n");
}

static void add_text(struct tmt_buffer *out, const struct results *results)
{
	bool has_rows = tensors_differ(results);
	if (has_rows)
		table_render(&results->table, out);
	if (results->attributes > 0) {
		tmt_buffer_add_string(out, has_rows ? "\n" : "");
		table_render(&results->attribute_table, out);
	}
	if (results->files > 0) {
		tmt_buffer_add_string(out, has_rows || results->attributes > 0 ? "\n" : "");
		table_render(&results->file_table, out);
	}
	for (enum status status = 0; status < EQUAL; status++)
		if (results->counts[status] > 0)
			tmt_buffer_printf(out, "%zu %s, ", results->counts[status],
					  statuses[status].word);
	if (results->lost > 0)
		tmt_buffer_printf(out, "%zu skipped, ", results->lost);
	tmt_buffer_printf(out, "%zu equal", results->counts[EQUAL]);
	if (results->attributes > 0)
		tmt_buffer_printf(out, "; %zu %s", results->attributes,
				  results->attributes == 1 ? "attribute differs" :
							     "attributes differ");
	if (results->files > 0)
		tmt_buffer_printf(out, "; %zu %s", results->files,
				  results->files == 1 ? "side file differs" : "side files differ");
	tmt_buffer_add_byte(out, '\n');
}

int command_diff(struct invocation *invocation, struct tmt_error *err)
{
	static const char *const headings[] = { "STATUS", "NAME", "DTYPE", "SHAPE", ">DIFFERING",
						">MAX",	  ">RMS", "",	   NULL };
	static const char *const attribute_headings[] = { "STATUS", "ATTRIBUTE", "VALUE", NULL };
	static const char *const file_headings[] = { "STATUS", "SIDE FILE", NULL };
	TMT_CLEANUP(sides_free) struct tmt_batch sides[SIDES] = { 0 };
	TMT_CLEANUP(results_free) struct results results = { 0 };
	struct tmt_comparison comparison = { .has_tolerance = invocation->has_tolerance,
					     .tolerance = invocation->tolerance,
					     .visit = take_result,
					     .context = &results };
	invocation->options.no_side_files = invocation->tensors_only;
	if (!invocation->tensors_only) {
		comparison.visit_attribute = take_attribute;
		comparison.visit_file = take_file;
	}
	if (invocation->as_json) {
		report_open(&results.json, NULL, '[');
		report_open(&results.attribute_json, NULL, '[');
		report_open(&results.file_json, NULL, '[');
	}
	table_start(&results.file_table, file_headings);
	table_start(&results.attribute_table, attribute_headings);
	table_start(&results.table, headings);
	int rc = compare(invocation, sides, &comparison, err);
	for (size_t i = 0; i < SIDES && rc == 0 && !invocation->skip_unreadable; i++) {
		if (tmt_batch_check_loss(&sides[i], err) < 0)
			messages_fail(err);
		results.lost += sides[i].loss.count;
	}

	bool has_trouble = results.counts[UNREADABLE] + results.lost > 0;
	bool are_equal = !has_trouble && !tensors_differ(&results) &&
			 results.attributes + results.files == 0;
	TMT_BUFFER(text);
	if (rc == 0 && invocation->as_json)
		add_json(&text, &results, &comparison, are_equal);
	else if (rc == 0 && !are_equal)
		add_text(&text, &results);
	if (rc < 0 || messages_output_buffer(&text, err) < 0) {
		messages_fail(err);
		return EXIT_TROUBLE;
	}
	return has_trouble ? EXIT_TROUBLE : are_equal ? EXIT_SUCCESS : EXIT_DIFFERENT;
}
