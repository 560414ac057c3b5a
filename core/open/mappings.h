/* The options that map a container's catalog to another: overlay, subdir and dtype. */
#pragma once

#include "open/container.h"

/* Applies those that are set, in that order. */
int tmt_mappings_apply(struct tmt_container *container, struct tmt_error *err);

/* Frees what they hold, after the store and before the catalog. */
void tmt_mappings_free(struct tmt_container *container);
