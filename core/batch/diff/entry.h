/* A tensor as one side of a comparison presents it. */
#pragma once

#include "open/container.h"

struct tmt_diff_entry {
	const struct tmt_container *container;
	/* NULL for a side that lacks it. It has its own name, but may be a rearranged copy. */
	const struct tmt_tensor *tensor;
	struct tmt_span name; /* what it is paired by, within the container's `file` */
};
