/* Makes an earlier state of a zTensor file, or of an overlay, the current one. */
#pragma once

#include "open/states.h"

/* `container` is writable and as it is stored (load.h), and only to be unloaded afterwards. `name`
 * is NULL for the latest automatic state. Adds the state's name to `chosen`. It is one commit, or
 * none if nothing differs, and copies no data. */
int tmt_revert(struct tmt_container *container, const char *name, struct tmt_buffer *chosen,
	       bool *has_changed, struct tmt_error *err);
