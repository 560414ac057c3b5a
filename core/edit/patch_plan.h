/* Decides which patches of a part a commit stores anew. No two patches may have the same byte, or
 * the overlay would keep what was replaced, so those that a change meets are rewritten. */
#pragma once

#include "stream/layout/patch.h"

/* Start it zeroed. */
struct tmt_patch_plan {
	struct tmt_buffer drops; /* bool: for each old patch, whether it goes */
	/* tmt_patch, with ranges only: the patches to write from the changed bytes. */
	struct tmt_buffer pieces;
	/* Whether the change is in none of those, and is to follow them as it is. */
	bool keeps_change;
};

void tmt_patch_plan_free(struct tmt_patch_plan *plan);

/* Plans for `change` on top of `patches`. Its data has `data_size` bytes, counting those that were
 * cut off again. A blob takes a multiple of `block` bytes. */
int tmt_patch_plan_make(struct tmt_patch_plan *plan, const struct tmt_buffer *patches,
			const struct tmt_patch *change, uint64_t data_size, uint64_t block,
			struct tmt_error *err);
