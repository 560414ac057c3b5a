/* The command put: stores a file or stdin as one tensor. */
#include "batch/put.h"

#include "cli/command.h"
#include "cli/deferred_signals.h"
#include "cli/progress_bar.h"
#include "messages.h"
#include "source/url.h"

#include <fcntl.h>

int command_put(struct invocation *invocation, struct tmt_error *err)
{
	const char *file = invocation->operand_count > 2 ? invocation->operands[2] : "-";
	bool is_stdin = strcmp(file, "-") == 0;
	if (tmt_is_url(invocation->operands[0]) || tmt_is_url(file)) {
		tmt_error_set(err, "both files must be local ones");
		return messages_wrong_usage("put", err);
	}
	if (invocation->operand_count == 2 && isatty(STDIN_FILENO)) {
		tmt_error_set(err, "name a file to read, or pipe the data in");
		return messages_wrong_usage("put", err);
	}
	TMT_AUTOCLOSE int opened = is_stdin ? -1 : open(file, O_RDONLY | O_CLOEXEC);
	if (!is_stdin && opened < 0)
		return tmt_fail_errno(err, "%s: cannot open", file);

	PROGRESS_BAR(bar, "putting");
	const struct tmt_put put = {
		.path = invocation->operands[0],
		.options = &invocation->options,
		.name = invocation->operands[1],
		.input = is_stdin ? STDIN_FILENO : opened,
		.input_name = is_stdin ? "stdin" : file,
		.dtype = invocation->dtype,
		.shape = invocation->shape,
		.appends = invocation->appends,
		.progress = &bar.progress,
		.before_changing = defer_signals,
		.stop = &deferred_signal,
	};
	int rc = tmt_put(&put, err);
	progress_bar_stop(&bar);
	if (rc < 0)
		raise_deferred_signal();
	return rc;
}
