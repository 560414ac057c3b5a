/* The command verify: names each bad tensor, and prints a verdict or JSON. */
#include "batch/audit.h"
#include "cli/command.h"
#include "cli/progress_bar.h"
#include "cli/report.h"
#include "messages.h"

struct results {
	struct tmt_buffer tensors, errors; /* JSON: each starts with its list's bracket */
	size_t bad, unchecked, error_count;
};

static void results_free(struct results *results)
{
	tmt_buffer_free(&results->tensors);
	tmt_buffer_free(&results->errors);
}

static void take_tensor(void *context, const struct tmt_selected *selected, bool has_checksum,
			const char *failure)
{
	struct results *results = context;
	if (failure)
		report_tensor_failure(selected, failure);
	results->bad += failure != NULL;
	results->unchecked += !failure && !has_checksum;
	report_open_tensor(&results->tensors, selected);
	report_bool(&results->tensors, "ok", !failure);
	report_bool(&results->tensors, "has_checksum", has_checksum);
	report_string(&results->tensors, "error", failure);
	report_close(&results->tensors, '}');
}

static void add_error(struct results *results, const struct tmt_error *err)
{
	messages_fail(err);
	results->error_count++;
	report_string(&results->errors, NULL, err->text);
}

static void take_damage(void *results, const struct tmt_container *container, const char *failure)
{
	struct tmt_error err;
	tmt_error_set(&err, "%s: %s", container->source->name, failure);
	add_error(results, &err);
}

static int audit(struct invocation *invocation, struct tmt_batch *batch, struct results *results,
		 struct tmt_error *err)
{
	PROGRESS_BAR(bar, "verifying");
	struct tmt_transform_options *transform = &invocation->options.transform;
	/* What is stored is what is checked, but an adapter may need its base dequantized. */
	if (transform->adapters.len == 0) {
		transform->dtype = NULL;
		transform->is_dtype_auto = false;
	}
	TMT_TRY(tmt_batch_select(batch, invocation->operands[0], &invocation->options, NULL, 0,
				 err));
	TMT_TRY(tmt_audit_run(
		&(struct tmt_audit){ &bar.progress, take_tensor, take_damage, results }, batch,
		err));
	if (batch->is_incomplete)
		return tmt_fail(err, EIO, "%s: not every tensor file in it opens",
				batch->root->source->name);
	/* Damaged entries have been reported already, and fail even with --skip-unreadable. */
	if (invocation->skip_unreadable || batch->loss.count == batch->loss.damaged_count)
		return 0;
	return tmt_batch_check_loss(batch, err);
}

static void add_json(struct tmt_buffer *out, const struct results *results, bool is_sound,
		     const struct tmt_buffer *skipped)
{
	tmt_buffer_printf(out, "{\"ok\": %s, \"tensors\": ", is_sound ? "true" : "false");
	tmt_buffer_add_span(out, tmt_buffer_span(&results->tensors));
	tmt_buffer_add_string(out, "],\n ");
	tmt_buffer_add_span(out, tmt_buffer_span(skipped));
	tmt_buffer_add_string(out, ",\n \"errors\": ");
	tmt_buffer_add_span(out, tmt_buffer_span(&results->errors));
	tmt_buffer_add_string(out, "]}\n");
	out->failed |= results->tensors.failed || results->errors.failed || skipped->failed;
}

static void add_verdict(struct tmt_buffer *out, const struct tmt_batch *batch,
			const struct results *results, bool is_sound, size_t skipped)
{
	tmt_buffer_add_escaped(out, tmt_span_of(batch->root->source->name));
	tmt_buffer_printf(out, ": %s%s%s: ",
			  terminal_style(STDOUT_FILENO, is_sound ? STYLE_GREEN : STYLE_RED),
			  is_sound ? "OK" : "FAILED", terminal_style(STDOUT_FILENO, STYLE_PLAIN));
	report_add_counted(out, tmt_selected_count(batch), "tensor");
	if (results->bad > 0)
		tmt_buffer_printf(out, ", %zu bad", results->bad);
	if (results->unchecked > 0)
		tmt_buffer_printf(out, ", %zu readable but without a checksum", results->unchecked);
	if (skipped > 0)
		tmt_buffer_printf(out, "; %zu skipped", skipped);
	tmt_buffer_add_byte(out, '\n');
}

int command_verify(struct invocation *invocation, struct tmt_error *err)
{
	TMT_BATCH(batch);
	TMT_CLEANUP(results_free) struct results results = { 0 };
	report_open(&results.tensors, NULL, '[');
	report_open(&results.errors, NULL, '[');
	if (audit(invocation, &batch, &results, err) < 0)
		add_error(&results, err);

	TMT_BUFFER(skipped);
	TMT_BUFFER(text);
	size_t skipped_count = report_all_skipped(&skipped, &batch);
	bool is_sound = results.bad == 0 && results.error_count == 0;
	if (invocation->as_json)
		add_json(&text, &results, is_sound, &skipped);
	else if (batch.root)
		add_verdict(&text, &batch, &results, is_sound, skipped_count);
	TMT_TRY(messages_output_buffer(&text, err));
	return is_sound ? EXIT_SUCCESS : EXIT_FAILURE;
}
