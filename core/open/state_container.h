/* An earlier state of a container that is open, as a read-only container with the same options. It
 * opens no source anew, so it works in a confined process. */
#pragma once

#include "open/states.h"

/* `of` must outlive the result. `size` is that of the history which lists the state. */
int tmt_state_container_open(const struct tmt_container *of, const struct tmt_state *state,
			     uint64_t size, struct tmt_container **out, struct tmt_error *err);

void tmt_state_container_free(struct tmt_container *container); /* takes NULL too */
