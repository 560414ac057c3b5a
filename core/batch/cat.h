/* The bytes that the command cat prints. */
#pragma once

#include "batch/extract.h"

struct tmt_cat {
	const char *source;
	const struct tmt_options *options;
	char *const *operands; /* each the path of a file that a mount would have, or else a glob */
	size_t operand_count;
	bool accepts_loss; /* a glob may match arrays that were skipped */
	tmt_tree_file_visitor *print;
};

/* Stops at the first failure, since going on would put the next bytes at the wrong offset. */
int tmt_cat(const struct tmt_cat *cat, struct tmt_error *err);
