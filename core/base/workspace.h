/* Buffers that each thread reuses between calls, which spares it page faults and cache misses. */
#pragma once

#include "base/per_thread.h"

/* Declare each use as `static struct tmt_per_thread name = TMT_WORKSPACES`. */
#define TMT_WORKSPACES                                                                             \
	{                                                                                          \
		.make = tmt_workspace_make, .destroy = tmt_workspace_destroy                       \
	}
void *tmt_workspace_make(void);
void tmt_workspace_destroy(void *workspace);

/* At least `size` bytes, until tmt_workspace_done(). Calls may nest. NULL without memory. */
void *tmt_workspace_get(struct tmt_per_thread *workspaces, size_t size);

/* Returns a buffer for reuse, or frees it if it is unusually large. Takes NULL too. */
void tmt_workspace_done(struct tmt_per_thread *workspaces, void *bytes);
