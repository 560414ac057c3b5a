/* The command diff: compares two models, and chooses the exit status. */
#include "cli/diff.h"

#include "cli/command.h"
#include "cli/progress_bar.h"
#include "messages.h"

/* As diff(1). */
enum { EXIT_DIFFERENT = 1, EXIT_TROUBLE = 2 };

static int compare(struct invocation *invocation, struct tmt_diff *diff, struct tmt_error *err)
{
	PROGRESS_BAR(bar, "comparing");
	/* That of -o is for B alone, so that "diff BASE BASE -o overlay=FILE" shows what it
	 * changes. */
	const char *common = invocation->options.overlay;
	struct tmt_options *a = &invocation->side_options[TMT_SIDE_A];
	if (common && strcmp(a->overlay, common) == 0)
		a->overlay = NULL;
	struct tmt_comparison comparison = {
		.sources = invocation->operands,
		.options = invocation->side_options,
		.pairing = { invocation->pairs_gguf, invocation->operands + TMT_SIDES,
			     invocation->operand_count - TMT_SIDES },
		.tensors_only = invocation->tensors_only,
		.has_tolerance = invocation->has_tolerance,
		.tolerance = invocation->tolerance,
		.progress = &bar.progress,
	};
	return tmt_diff_run(diff, &comparison, err);
}

/* Reports the arrays that were skipped, and returns the exit status. */
static int summarize(const struct invocation *invocation, const struct tmt_diff *diff,
		     struct diff_summary *summary)
{
	bool has_trouble = false;
	TMT_FOR_ARRAY(batch, diff->sides.batches) {
		struct tmt_error err;
		has_trouble |= batch->is_incomplete;
		if (!invocation->skip_unreadable && tmt_batch_check_loss(batch, &err) < 0) {
			messages_fail(&err);
			summary->lost += batch->loss.count;
		}
	}
	TMT_FOR_ITEMS(struct tmt_difference, difference, &diff->tensors)
		summary->counts[diff_status_of(difference)]++;
	if (has_trouble || summary->lost + summary->counts[DIFF_UNREADABLE] > 0)
		return EXIT_TROUBLE;
	summary->are_equal = summary->counts[DIFF_EQUAL] ==
				     TMT_ITEM_COUNT(&diff->tensors, struct tmt_difference) &&
			     diff->attributes.len + diff->files.len == 0;
	return summary->are_equal ? EXIT_SUCCESS : EXIT_DIFFERENT;
}

/* Returns the exit status, or a negative errno. */
static int compare_and_print(struct invocation *invocation, struct tmt_error *err)
{
	TMT_CLEANUP(tmt_diff_free) struct tmt_diff diff = { 0 };
	TMT_TRY(compare(invocation, &diff, err));
	if (invocation->sorts)
		tmt_diff_sort(&diff);
	struct diff_summary summary = { 0 };
	int status = summarize(invocation, &diff, &summary);
	TMT_BUFFER(text);
	if (invocation->as_json)
		diff_add_json(&text, &diff, &summary, invocation->pairs_gguf);
	else if (!summary.are_equal)
		diff_add_text(&text, &diff, &summary, invocation->sorts);
	TMT_TRY(messages_output_buffer(&text, err));
	return status;
}

int command_diff(struct invocation *invocation, struct tmt_error *err)
{
	int status = compare_and_print(invocation, err);
	if (status < 0)
		messages_fail(err);
	return status < 0 ? EXIT_TROUBLE : status;
}
