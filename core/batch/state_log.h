/* What the command log reports: how each state differs from the one before, and what it costs. */
#pragma once

#include "open/states.h"

struct tmt_state_row {
	const struct tmt_state *state; /* NULL for the current one */
	int64_t time;
	uint64_t tensors, added, changed, removed; /* side files count as tensors */
	/* Of the blobs that no other row uses. For a named or the current state, automatic ones are
	 * left out of that, since it often has an automatic twin. */
	uint64_t own_bytes;
	const char *fault; /* why it cannot be read, or NULL */
};

/* Start it zeroed. */
struct tmt_state_log {
	struct tmt_history history;
	struct tmt_buffer rows;	    /* tmt_state_row: oldest first, and then the current state */
	uint64_t unused_bytes;	    /* take disk space, and belong to no state */
	uint64_t reclaimable_bytes; /* by compacting */
};

void tmt_state_log_free(struct tmt_state_log *log);

/* `container` is a zTensor file as it is stored (open/load.h). Reads each state's manifest, one at
 * a time, and no tensor. */
int tmt_state_log_make(const struct tmt_container *container, struct tmt_state_log *out,
		       struct tmt_error *err);
