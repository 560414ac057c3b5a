/* Attributes in the one encoding that zTensor 2 allows, in which equal values have equal bytes. */
#pragma once

#include "base/buffer.h"

/* Adds a checked CBOR item with its keys sorted, and its lengths and floats at their shortest. */
void tmt_canonical_add(struct tmt_buffer *out, struct tmt_span item);
