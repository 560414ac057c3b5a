/* Adding one tensor to a zTensor file, replacing it, or appending rows to it, without a mount. */
#pragma once

#include "batch/batch.h"

struct tmt_put {
	const char *path; /* of the container, which is made if it is missing */
	const struct tmt_options *options;
	const char *name; /* of the tensor */
	int input;	  /* a descriptor of raw elements, or of a .npy file */
	const char *input_name;
	const char *dtype, *shape; /* of the input, spelled as in the xattrs; may be NULL */
	bool appends;
	struct tmt_progress *progress;
	/* Called before anything is changed, perhaps twice. From then on a signal should not end
	 * the process but set `*stop`, which makes the work fail with -EINTR. */
	void (*before_changing)(void);
	const atomic_int *stop;
};

/* Takes the writer's lock, and makes one commit, which is durable when it returns. A failure
 * before that commit leaves the file as it was, and no file if there was none. */
int tmt_put(const struct tmt_put *put, struct tmt_error *err);
