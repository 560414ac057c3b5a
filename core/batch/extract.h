/* Copying tensors out as the files that a mount would show. */
#pragma once

#include "batch/batch.h"
#include "batch/progress.h"

struct tmt_extraction {
	const char *directory; /* made if it is missing */
	bool as_npy;
	bool replace;
	struct tmt_progress *progress;
};

/* Writes the selected tensors. Below the directory no link is followed, and a file gets its name
 * only when it is complete. A tensor that cannot be read is logged and costs only itself, but makes
 * the result a failure; one that cannot be written stops the work. What is made is
 * no more readable than the source. */
int tmt_extract(const struct tmt_batch *batch, const struct tmt_extraction *extraction,
		struct tmt_error *err);
