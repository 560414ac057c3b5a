/* The model of a mount as it changes: the model that was opened, plus the transactions applied
 * since. Applying one costs only what it changes. Readers take a snapshot, an ordinary model that
 * later transactions leave alone. Not thread-safe, except for reading the totals. */
#pragma once

#include "model/live_attributes.h"
#include "model/model.h"
#include "model/part_editor.h"

struct tmt_live_model {
	struct tmt_model *opened;
	bool *is_superseded;		/* for each tensor of `opened`, and then each side file */
	struct tmt_tensor_copy *newest; /* a list of the tensors that transactions have added */
	struct tmt_live_attributes attributes;
	struct tmt_part_editor part_editor;
	bool has_changed;
	_Atomic uint64_t tensor_count, total_size; /* not of side files */
};

/* `live` must be zeroed, and be freed even after a failure. `opened` must outlive it, and every
 * snapshot of it. */
int tmt_live_model_init(struct tmt_live_model *live, struct tmt_model *opened,
			struct tmt_error *err);
void tmt_live_model_free(struct tmt_live_model *live);

/* Cannot fail, so call it once the transaction is stored, and if it patches attributes has been
 * prepared (live_attributes.h). The transaction can then only be freed. */
void tmt_live_model_apply(struct tmt_live_model *live, struct tmt_transaction *transaction);

/* The present state, with its tensors in the order of their `position`. Release it with
 * tmt_model_unref(). NULL without memory. */
struct tmt_model *tmt_live_model_snapshot(const struct tmt_live_model *live);
