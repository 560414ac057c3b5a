/* The options that map a container's catalog to another: overlay, subdir and dtype. */
#pragma once

#include "open/container.h"
#include "store/delta.h"

struct tmt_overlay {
	struct tmt_container *file; /* its store, if it has one, has become the base's */
	struct tmt_delta delta;
};

/* Applies those that are set, in that order. */
int tmt_mappings_apply(struct tmt_container *container, struct tmt_error *err);

/* Frees what they hold, after the store and before the catalog. */
void tmt_mappings_free(struct tmt_container *container);
