/* Applies the table of transforms (model/transform/transform.h) to a container, and keeps their
 * states. */
#pragma once

#include "open/container.h"

int tmt_transforms_apply(struct tmt_container *container, struct tmt_error *err);

/* Fails for a glob of only= or except= that has matched nothing in any of the containers, which
 * share their options. A directory source is passed over; its files must be listed themselves. */
int tmt_transforms_check_globs(const struct tmt_container *const *containers, size_t count,
			       struct tmt_error *err);

static inline int tmt_transforms_check_own_globs(const struct tmt_container *container,
						 struct tmt_error *err)
{
	return tmt_transforms_check_globs(&container, 1, err);
}

/* Fills the empty `out` with the attributes that the store must hold for the container to serve
 * `served`. Under subdir= that includes the hidden ones. */
void tmt_transforms_add_stored_attributes(struct tmt_buffer *out,
					  const struct tmt_container *container,
					  struct tmt_span served);

/* Frees their states. Call it before the model is freed. */
void tmt_transforms_free(struct tmt_container *container);
