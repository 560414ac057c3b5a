/* What an earlier state of an overlay records of its base is as old as that state: the base may
 * have moved since, or been hashed. This brings it up to date, if it is still the same base. */
#pragma once

#include "overlay/overlay.h"

/* The `base` in the record of an overlay's own model; absent if there is none. */
struct tmt_span tmt_overlay_recorded_base(const struct tmt_model *file);

/* If the base that `state` records is the one that `known` does, has it record `update` instead.
 * Does nothing to a model that is no overlay. */
int tmt_overlay_update_state_base(struct tmt_model *state, struct tmt_span known,
				  struct tmt_span update, struct tmt_error *err);

/* A state from before an overlay's first commit has no record. Gives it one without changes, for
 * the base of `present`, if that is an overlay. */
int tmt_overlay_bind_empty_state(struct tmt_model *state, const struct tmt_model *present,
				 struct tmt_error *err);
