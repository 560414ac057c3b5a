/* How the descriptions of two tensors differ: their shapes, layouts and the types of their parts.
 */
#pragma once

#include "base/buffer.h"
#include "model/tensor.h"

enum {
	TMT_CHANGED_DTYPE = 1 << 0,
	TMT_CHANGED_SHAPE = 1 << 1,
	TMT_CHANGED_LAYOUT = 1 << 2, /* or its parameters */
	TMT_CHANGED_VALUES = 1 << 3,
	TMT_CHANGED_BYTES = 1 << 4, /* of a tensor whose values cannot be worked out */
};

/* Any of the first three. */
unsigned tmt_types_diff(const struct tmt_tensor *a, const struct tmt_tensor *b);

/* The part of `other` with the name of part number `index` of `tensor`, or NULL. */
const struct tmt_part *tmt_counterpart(const struct tmt_tensor *other,
				       const struct tmt_tensor *tensor, size_t index);

/* The attributes that are not parameters of the layout, built in the empty buffer `room`. Absent if
 * there are none, as for a layout that we do not know, of which any may be a parameter. */
struct tmt_span tmt_own_attributes(struct tmt_buffer *room, const struct tmt_tensor *tensor);
