/* Opens the two sources of a comparison: as a model each, or as two folders of tensor files. */
#pragma once

#include "batch/batch.h"

enum { TMT_SIDE_A, TMT_SIDE_B, TMT_SIDES };

struct tmt_sides {
	/* Each has one container, or with `by_file` one for each tensor file. */
	struct tmt_batch batches[TMT_SIDES];
	bool by_file;
};

void tmt_sides_free(struct tmt_sides *sides);

/* If `may_be_folders`, two folders are taken file by file when either has no one model, or both
 * have the same tensor file beside it, such as optimizer.pt. Unless the options rule out side
 * files, a folder's other files are then the side files of its batch's `root`. */
int tmt_sides_open(struct tmt_sides *sides, char *const sources[static TMT_SIDES],
		   const struct tmt_options options[static TMT_SIDES], bool may_be_folders,
		   struct tmt_error *err);
