/* Runs pieces of work on all processors, and finishes them in order on the calling thread, so that
 * the result does not depend on the number of processors. */
#pragma once

#include "base/error.h"

struct tmt_pipeline {
	size_t piece_size;
	/* Describes the next piece in zeroed memory. False if there is none. */
	bool (*next)(void *context, void *piece);
	/* Runs on a worker thread, unlike the others, and leaves its outcome in the piece. */
	void (*work)(void *context, void *piece);
	void (*finish)(void *context, void *piece);
};

/* Fails only for lack of memory, and then before the first piece. */
int tmt_pipeline_run(const struct tmt_pipeline *pipeline, void *context, struct tmt_error *err);
