/* Merges the models of several containers into one, for convert. */
#pragma once

#include "open/container.h"

/* The result borrows from the containers, has their tensors under the names that they are served
 * by, and has nothing skipped. Fails for a tensor that cannot be read, whose name is taken, or
 * whose wanted type does not fit it. Of attributes with one key and different values the first
 * stays, with a warning, and likewise of side files. */
int tmt_merge(const struct tmt_container *const *containers, size_t count, struct tmt_model **out,
	      struct tmt_error *err);
