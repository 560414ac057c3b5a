/* The command commit, which adds a checkpoint to a zTensor file as its new state. */
#include "base/units.h"
#include "batch/commit_model.h"
#include "cli/command.h"
#include "cli/deferred_signals.h"
#include "cli/progress_bar.h"
#include "format/zt/history.h"
#include "messages.h"
#include "source/url.h"

#include <stdio.h>

static int check_usage(const struct tmt_commit *commit, struct tmt_error *err)
{
	if (tmt_is_url(commit->path))
		return tmt_fail(err, EINVAL, "FILE.zt must be a local file; SOURCE comes second");
	return commit->name ? tmt_state_check_name(tmt_span_of(commit->name), err) : 0;
}

static void print_report(const struct tmt_commit *commit, const struct tmt_commit_report *report)
{
	printf("%s: %zu tensor%s", commit->path, report->tensors, report->tensors == 1 ? "" : "s");
	if (report->side_files > 0)
		printf(" and %zu side file%s", report->side_files,
		       report->side_files == 1 ? "" : "s");
	if (commit->name)
		printf(" as '%s'", commit->name);
	printf(", %s; stored %s, and had %s already\n", TMT_SHOW_SIZE(report->size),
	       TMT_SHOW_SIZE(report->stored_size), TMT_SHOW_SIZE(report->shared_size));
}

int command_commit(struct invocation *invocation, struct tmt_error *err)
{
	PROGRESS_BAR(bar, "committing");
	const struct tmt_commit commit = {
		.path = invocation->operands[0],
		.source = invocation->operands[1],
		.name = invocation->state_name,
		.options = &invocation->options,
		.no_side_files = invocation->no_files,
		.accepts_loss = invocation->skip_unreadable,
		.progress = &bar.progress,
		.before_changing = defer_signals,
		.stop = &deferred_signal,
	};
	if (check_usage(&commit, err) < 0)
		return messages_wrong_usage("commit", err);
	struct tmt_commit_report report;
	int rc = tmt_commit_model(&commit, &report, err);
	progress_bar_stop(&bar);
	if (rc < 0)
		raise_deferred_signal();
	else
		print_report(&commit, &report);
	return rc;
}
