/* The commands log and revert, which deal with a file's earlier states. */
#include "base/units.h"
#include "batch/state_log.h"
#include "cli/command.h"
#include "cli/report.h"
#include "messages.h"
#include "open/load.h"
#include "open/revert.h"

#include <stdio.h>
#include <time.h>

enum { TIME_TEXT_MAX = 32 };

static const char *show_time(int64_t time, bool for_scripts, char out[static TIME_TEXT_MAX])
{
	time_t seconds = tmt_time_to_timespec(time).tv_sec;
	struct tm fields;
	*out = '\0';
	if (for_scripts && gmtime_r(&seconds, &fields))
		strftime(out, TIME_TEXT_MAX, "%Y-%m-%dT%H:%M:%SZ", &fields);
	else if (localtime_r(&seconds, &fields))
		strftime(out, TIME_TEXT_MAX, "%Y-%m-%d %H:%M:%S", &fields);
	return out;
}

static void add_json_row(struct tmt_buffer *out, const char *key, const struct tmt_state_row *row)
{
	char time[TIME_TEXT_MAX];
	report_open(out, key, '{');
	if (row->state) {
		report_span(out, "name", row->state->name);
		report_bool(out, "automatic", tmt_state_is_automatic(row->state->name));
	}
	report_string(out, "time", show_time(row->time, true, time));
	report_count(out, "tensors", row->tensors);
	report_count(out, "added", row->added);
	report_count(out, "changed", row->changed);
	report_count(out, "removed", row->removed);
	report_count(out, "own_bytes", row->own_bytes);
	report_string(out, "error", row->fault);
	report_close(out, '}');
}

static void add_json(struct tmt_buffer *out, const struct tmt_state_log *log)
{
	report_open(out, NULL, '{');
	report_open(out, "states", '[');
	TMT_FOR_ITEMS(struct tmt_state_row, row, &log->rows) {
		if (!row->state)
			report_close(out, ']');
		add_json_row(out, row->state ? NULL : "current", row);
	}
	report_open(out, "gone", '[');
	TMT_FOR_ITEMS(struct tmt_state, state, &log->history.gone)
		report_span(out, NULL, state->name);
	report_close(out, ']');
	report_bool(out, "complete", !log->history.is_cut_off && log->history.gone.len == 0);
	report_count(out, "unused_bytes", log->unused_bytes);
	report_count(out, "reclaimable_bytes", log->reclaimable_bytes);
	report_close(out, '}');
	tmt_buffer_add_byte(out, '\n');
}

static void add_table(struct tmt_buffer *out, const struct tmt_state_log *log)
{
	TMT_CLEANUP(table_free) struct table table = { 0 };
	char time[TIME_TEXT_MAX];
	table_start(&table,
		    TMT_WORDS("STATE", "TIME", ">ADDED", ">CHANGED", ">REMOVED", ">OWN SIZE"));
	TMT_FOR_ITEMS(struct tmt_state_row, row, &log->rows) {
		table_add(&table, row->state ? row->state->name : TMT_SPAN("(current)"));
		table_printf(&table, "%s", show_time(row->time, false, time));
		if (!row->fault) {
			table_printf(&table, "%" PRIu64, row->added);
			table_printf(&table, "%" PRIu64, row->changed);
			table_printf(&table, "%" PRIu64, row->removed);
			table_printf(&table, "%s", TMT_SHOW_SIZE(row->own_bytes));
		}
		table_end_row(&table, STYLE_PLAIN);
	}
	table_render(&table, out);
	report_add_counted(out, TMT_ITEM_COUNT(&log->history.states, struct tmt_state), "state");
	if (log->unused_bytes > 0)
		tmt_buffer_printf(out, ", and %s that no state uses",
				  TMT_SHOW_SIZE(log->unused_bytes));
	tmt_buffer_printf(out, "; compact would free %s\n",
			  log->reclaimable_bytes ? TMT_SHOW_SIZE(log->reclaimable_bytes) :
						   "nothing");
}

int command_log(struct invocation *invocation, struct tmt_error *err)
{
	TMT_AUTOUNLOAD struct tmt_container *container = NULL;
	TMT_CLEANUP(tmt_state_log_free) struct tmt_state_log log = { 0 };
	TMT_BUFFER(text);
	TMT_TRY(tmt_container_load(invocation->operands[0], &invocation->options, NULL, &container,
				   err));
	const char *path = container->source->name;
	int rc = tmt_state_log_make(container, &log, err);
	if (rc < 0)
		return tmt_fail_in(err, rc, "%s", path);
	(invocation->as_json ? add_json : add_table)(&text, &log);
	TMT_TRY(messages_output_buffer(&text, err));

	bool is_damaged = log.history.is_damaged;
	tmt_history_warn_of_losses(&log.history, path);
	TMT_FOR_ITEMS(struct tmt_state_row, row, &log.rows)
		if (row->fault) {
			tmt_log(TMT_ERROR, "%s: %s", path, row->fault);
			is_damaged = true;
		}
	return is_damaged ? EXIT_FAILURE : EXIT_SUCCESS;
}

int command_revert(struct invocation *invocation, struct tmt_error *err)
{
	const char *path = invocation->operands[0];
	const char *name = invocation->operand_count > 1 ? invocation->operands[1] : NULL;
	/* As it is stored, so that an overlay needs no base. */
	TMT_AUTOUNLOAD struct tmt_container *container = NULL;
	invocation->options.access = TMT_WRITE_OR_FAIL;
	TMT_TRY(tmt_container_load(path, &invocation->options, NULL, &container, err));

	TMT_BUFFER(state);
	bool has_changed;
	int rc = tmt_revert(container, name, &state, &has_changed, err);
	if (rc < 0)
		return tmt_fail_in(err, rc, "%s", path);
	printf(has_changed ? "%s: back at state %s; another revert undoes this\n" :
			     "%s: already as in state %s\n",
	       path, TMT_SHOW(tmt_buffer_span(&state)));
	return EXIT_SUCCESS;
}
