/* The options that map a container's model to another: overlay, only and except, subdir and
 * dtype. */
#pragma once

#include "open/container.h"
#include "store/overlay/overlay.h"

struct tmt_open_overlay {
	struct tmt_container *file; /* its store, if it has one, has become the base's */
	struct tmt_overlay delta;
};

/* Applies those that are set, in that order. */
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

/* Adds the attributes that the store must hold for the container to serve `served`. Under subdir=
 * that includes the hidden ones. */
void tmt_transforms_add_stored_attributes(struct tmt_buffer *out,
					  const struct tmt_container *container,
					  struct tmt_span served);

/* Frees what they hold, after the store and before the model. */
void tmt_transforms_free(struct tmt_container *container);
