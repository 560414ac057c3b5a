/* Refusing work that a small file declares but that could not be finished.
 *
 * A stride of 0, a sparse layout or chunks that were never written let a few stored bytes stand for
 * any number of values. A command expands each stored byte to at most 4,096 values, and beyond that
 * has one allowance of 2^34 values for all its tensors. */
#pragma once

#include "model/tensor.h"

#define TMT_ALLOWANCE ((uint64_t)1 << 34)

/* How much of `amount` the tensor's stored bytes do not account for. */
uint64_t tmt_unstored(const struct tmt_tensor *tensor, uint64_t amount);

/* Adds to `*used`, which is 0 at first, the charge for going through all of a tensor's values.
 * Fails with -EFBIG, and charges nothing, if the allowance does not cover that. */
int tmt_allowance_charge(uint64_t *used, const struct tmt_tensor *tensor, struct tmt_error *err);

/* Whether the tensor's parts are, by that measure, no larger than what is stored. */
bool tmt_parts_are_stored(const struct tmt_tensor *tensor);
