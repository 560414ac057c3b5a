/* Making a model the current state of a zTensor file, which is what the command commit does. */
#pragma once

#include "batch/batch.h"

struct tmt_commit {
	const char *path; /* of the container, which is made if it is missing */
	const char *source;
	const char *name; /* to keep the new state under, or NULL */
	/* For reading the source, but for those that say how new tensors are stored. */
	const struct tmt_options *options;
	bool no_side_files;
	bool accepts_loss; /* of arrays that are skipped */
	struct tmt_progress *progress;
	/* As in tmt_put. */
	void (*before_changing)(void);
	const atomic_int *stop;
};

struct tmt_commit_report {
	size_t tensors, side_files;
	/* Their decoded bytes, how many of those the file had, and what the others take in it. */
	uint64_t size, shared_size, stored_size;
};

/* Takes the writer's lock, and makes one commit, which is durable when it returns. A failure
 * before that commit leaves the file as it was, and no file if there was none. */
int tmt_commit_model(const struct tmt_commit *commit, struct tmt_commit_report *report,
		     struct tmt_error *err);
