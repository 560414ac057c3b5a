/* The commands cat, convert and extract, which copy tensors to stdout or to new files. */
#include "batch/cat.h"
#include "batch/convert.h"
#include "batch/extract.h"
#include "cli/command.h"
#include "cli/progress_bar.h"
#include "cli/report.h"
#include "messages.h"
#include "source/url.h"

static int print_bytes(void *unused, struct tmt_span bytes, struct tmt_error *err)
{
	return messages_output(bytes, err);
}

int command_cat(struct invocation *invocation, struct tmt_error *err)
{
	const struct tmt_cat cat = {
		.source = invocation->operands[0],
		.options = &invocation->options,
		.operands = invocation->operands + 1,
		.operand_count = invocation->operand_count - 1,
		.accepts_loss = invocation->skip_unreadable,
		.print = print_bytes,
	};
	return tmt_cat(&cat, err);
}

int command_convert(struct invocation *invocation, struct tmt_error *err)
{
	PROGRESS_BAR(bar, "converting");
	const struct tmt_conversion conversion = {
		.sources = invocation->operands,
		.source_count = invocation->operand_count - 1,
		.destination = invocation->operands[invocation->operand_count - 1],
		.options = &invocation->options,
		.alignment = invocation->alignment,
		.shard_size = invocation->shard_size,
		.no_side_files = invocation->no_files,
		.replace = invocation->force,
		.accepts_loss = invocation->skip_unreadable,
		.progress = &bar.progress,
	};
	if (tmt_conversion_check(&conversion, err) < 0)
		return messages_wrong_usage("convert", err);
	TMT_TRY(tmt_convert(&conversion, err));
	return EXIT_SUCCESS;
}

int command_extract(struct invocation *invocation, struct tmt_error *err)
{
	TMT_BATCH(batch);
	PROGRESS_BAR(bar, "extracting");
	const struct tmt_extraction extraction = {
		.directory = invocation->operands[1],
		.as_npy = invocation->as_npy,
		.replace = invocation->force,
		.progress = &bar.progress,
	};
	if (tmt_is_url(extraction.directory)) {
		tmt_error_set(err, "the directory must be a local one");
		return messages_wrong_usage("extract", err);
	}
	TMT_TRY(tmt_batch_select(&batch, invocation->operands[0], &invocation->options,
				 invocation->operands + 2, invocation->operand_count - 2, err));
	TMT_TRY(tmt_extract(&batch, &extraction, err));
	return report_exit_status(invocation, &batch, err);
}
