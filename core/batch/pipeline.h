/* Work in pieces, done on all processors and taken up in order, so that the result does not depend
 * on how many there are. */
#pragma once

#include "base/error.h"

struct tmt_pipeline {
	size_t piece_size;
	/* Describes the next piece in zeroed memory. False if there is none. */
	bool (*next)(void *context, void *piece);
	/* The only one that runs on other threads. It leaves its outcome in the piece. */
	void (*work)(void *context, void *piece);
	void (*finish)(void *context, void *piece);
};

/* Fails only for lack of memory, and then before the first piece. */
int tmt_pipeline_run(const struct tmt_pipeline *pipeline, void *context, struct tmt_error *err);
