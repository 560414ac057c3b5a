/* The command stats: prints the statistics of each tensor, as a table or as JSON. */
#include "batch/stats.h"
#include "base/units.h"
#include "cli/command.h"
#include "cli/progress_bar.h"
#include "cli/report.h"
#include "messages.h"

/* The summary names at most this many tensors that have a NaN or an infinity. */
enum { MAX_NAMED = 3 };

struct results {
	bool only_bad;
	struct tmt_buffer json;
	struct table table;
	struct tmt_buffer not_finite_names;
	uint64_t values;
	size_t not_finite, failures;
};

static void results_free(struct results *results)
{
	tmt_buffer_free(&results->json);
	tmt_buffer_free(&results->not_finite_names);
	table_free(&results->table);
}

enum { MEASURES = 4, COUNTS = 3 };

/* In the order of the columns. */
struct figures {
	double measures[MEASURES];
	uint64_t counts[COUNTS];
};

static struct figures figures_of(const struct tmt_stats *stats)
{
	return (struct figures){
		{ stats->least, stats->greatest, stats->mean, tmt_stats_deviation(stats) },
		{ stats->zeros, stats->nans, stats->infinities },
	};
}

static void add_object(struct tmt_buffer *json, const struct tmt_selected *selected,
		       const struct tmt_stats *stats, const char *failure)
{
	static const char *const measures[MEASURES] = { "min", "max", "mean", "std" };
	static const char *const counts[COUNTS] = { "zeros", "nans", "infinities" };
	report_open_tensor(json, selected);
	report_type_fields(json, selected->tensor);
	if (stats)
		report_count(json, "count", tmt_stats_count(stats));
	else
		report_null(json, "count");
	for (size_t i = 0; i < MEASURES; i++)
		if (stats && stats->finite > 0)
			report_number(json, measures[i], figures_of(stats).measures[i]);
		else
			report_null(json, measures[i]);
	for (size_t i = 0; i < COUNTS; i++)
		if (stats)
			report_count(json, counts[i], figures_of(stats).counts[i]);
		else
			report_null(json, counts[i]);
	report_string(json, "error", failure);
	report_close(json, '}');
}

static void add_row(struct results *results, const struct tmt_selected *selected,
		    const struct tmt_stats *stats)
{
	struct table *table = &results->table;
	report_add_path(&table->cells, selected);
	table_end_cell(table);
	report_add_type_cells(table, selected->tensor);
	for (size_t i = 0; i < MEASURES + COUNTS; i++) {
		if (stats && i >= MEASURES)
			tmt_buffer_add_u64(&table->cells, figures_of(stats).counts[i - MEASURES]);
		else if (stats && stats->finite > 0)
			tmt_buffer_printf(&table->cells, "%.5g", figures_of(stats).measures[i]);
		else
			tmt_buffer_add_byte(&table->cells, '-');
		table_end_cell(table);
	}
	bool is_finite = !stats || stats->finite == tmt_stats_count(stats);
	table_end_row(table, is_finite ? STYLE_PLAIN : STYLE_RED);
	if (is_finite || ++results->not_finite > MAX_NAMED)
		return;
	tmt_buffer_add_string(&results->not_finite_names, results->not_finite > 1 ? ", " : "");
	report_add_path(&results->not_finite_names, selected);
}

static void take_result(void *context, const struct tmt_selected *selected,
			const struct tmt_stats *stats, const char *failure)
{
	struct results *results = context;
	if (failure)
		report_tensor_failure(selected, failure);
	results->failures += failure != NULL;
	results->values += stats ? tmt_stats_count(stats) : 0;
	/* A tensor that could not be measured stays, since it is not known to be good. */
	if (results->only_bad && stats && stats->finite == tmt_stats_count(stats))
		return;
	if (results->json.len > 0)
		add_object(&results->json, selected, stats, failure);
	else
		add_row(results, selected, stats);
}

static void add_summary(struct tmt_buffer *out, const struct results *results,
			const struct tmt_batch *batch)
{
	report_add_counted(out, tmt_selected_count(batch), "tensor");
	tmt_buffer_printf(out, ", %s value%s; ", TMT_SHOW_COUNT(results->values),
			  results->values == 1 ? "" : "s");
	if (results->failures > 0)
		tmt_buffer_printf(out, "%zu not measured; ", results->failures);
	if (batch->loss.count > 0)
		tmt_buffer_printf(out, "%zu skipped; ", batch->loss.count);
	if (results->not_finite == 0) {
		tmt_buffer_add_string(out, "no NaN or infinity found\n");
		return;
	}
	tmt_buffer_add_string(out, "NaN or infinity in ");
	tmt_buffer_add_span(out, tmt_buffer_span(&results->not_finite_names));
	if (results->not_finite > MAX_NAMED)
		tmt_buffer_printf(out, " and %zu more", results->not_finite - MAX_NAMED);
	tmt_buffer_add_byte(out, '\n');
}

int command_stats(struct invocation *invocation, struct tmt_error *err)
{
	static const char *const headings[] = { "NAME", "DTYPE",  "SHAPE", ">MIN", ">MAX", ">MEAN",
						">STD", ">ZEROS", ">NAN",  ">INF", NULL };
	TMT_BATCH(batch);
	TMT_CLEANUP(results_free) struct results results = { .only_bad = invocation->only_bad };
	TMT_BUFFER(text);
	if (invocation->as_json) {
		report_open(&results.json, NULL, '{');
		report_open(&results.json, "tensors", '[');
	} else {
		table_start(&results.table, headings);
	}
	PROGRESS_BAR(bar, "measuring");
	TMT_TRY(tmt_batch_select(&batch, invocation->operands[0], &invocation->options,
				 invocation->operands + 1, invocation->operand_count - 1, err));
	TMT_TRY(tmt_stats_run(&batch, &bar.progress, take_result, &results, err));
	progress_bar_stop(&bar);

	if (invocation->as_json) {
		report_close(&results.json, ']');
		report_all_skipped(&results.json, &batch);
		tmt_buffer_add_string(&results.json, "}\n");
	} else {
		if (!results.only_bad || results.not_finite + results.failures > 0)
			table_render(&results.table, &text);
		add_summary(&text, &results, &batch);
	}
	TMT_TRY(messages_output_buffer(invocation->as_json ? &results.json : &text, err));
	return report_exit_status(invocation, &batch, err) ?: results.failures > 0;
}
