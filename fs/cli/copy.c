/* convert and extract. */
#include "batch/convert.h"
#include "batch/extract.h"
#include "cli/command.h"
#include "cli/progress_bar.h"
#include "messages.h"
#include "source/url.h"

int command_convert(struct invocation *invocation)
{
	struct tmt_error err;
	PROGRESS_BAR(bar, "converting");
	const struct tmt_conversion conversion = {
		.sources = invocation->operands,
		.source_count = invocation->operand_count - 1,
		.destination = invocation->operands[invocation->operand_count - 1],
		.options = &invocation->options,
		.alignment = invocation->alignment,
		.replace = invocation->given & TAKES_FORCE,
		.accepts_loss = invocation->given & TAKES_SKIP_UNREADABLE,
		.progress = &bar.progress,
	};
	if (tmt_conversion_check(&conversion, &err) < 0)
		return messages_wrong_usage("convert", &err);
	return tmt_convert(&conversion, &err) < 0 ? messages_fail(&err) : EXIT_SUCCESS;
}

int command_extract(struct invocation *invocation)
{
	struct tmt_error err;
	TMT_MODELS(models);
	PROGRESS_BAR(bar, "extracting");
	const struct tmt_extraction extraction = {
		.directory = invocation->operands[1],
		.as_npy = invocation->given & TAKES_NPY,
		.replace = invocation->given & TAKES_FORCE,
		.progress = &bar.progress,
	};
	if (tmt_is_url(extraction.directory)) {
		tmt_error_set(&err, "the directory must be a local one");
		return messages_wrong_usage("extract", &err);
	}
	if (tmt_models_open(&models, invocation->operands[0], &invocation->options, &err) < 0 ||
	    tmt_models_select(&models, invocation->operands + 2, invocation->operand_count - 2,
			      &err) < 0 ||
	    tmt_extract(&models, &extraction, &err) < 0 ||
	    (!(invocation->given & TAKES_SKIP_UNREADABLE) &&
	     tmt_models_check_loss(&models, &err) < 0))
		return messages_fail(&err);
	return models.is_incomplete ? EXIT_FAILURE : EXIT_SUCCESS;
}
