/* Copying one or several models into a new file or folder, in constant memory. */
#pragma once

#include "batch/batch.h"

struct tmt_conversion {
	char *const *sources;
	size_t source_count;
	const char *destination;
	const struct tmt_options *options;
	uint64_t alignment;  /* of a zTensor file's blobs; 0 for the usual one */
	uint64_t shard_size; /* to cut a folder's weights anew; else 0 */
	bool no_side_files;
	bool replace;
	bool accepts_loss; /* of arrays that are skipped */
	struct tmt_progress *progress;
};

/* Fails with -EINVAL if the destination's extension is not of a format that is written, or if
 * the options do not suit that format. Touches no file. */
int tmt_conversion_check(const struct tmt_conversion *conversion, struct tmt_error *err);

/* The destination appears once it is complete and on the disk, or not at all. What its format
 * cannot hold is refused before anything is written. */
int tmt_convert(const struct tmt_conversion *conversion, struct tmt_error *err);
