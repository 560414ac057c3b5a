/* The steps of tmt_tensor_fingerprint(), for keeping it up to date as single parts change. */
#pragma once

#include "model/tensor.h"

uint64_t tmt_part_hash(const struct tmt_part *part);

/* The fingerprint that `tensor` would have with parts whose hashes add up to `sum`. */
uint64_t tmt_tensor_fingerprint_with(const struct tmt_tensor *tensor, uint64_t sum);
