/* What the files of an overlay's base show without being read whole: their stamps, their size, and
 * a hash of their headers and of samples of their tensors. The ranges are recorded with the hash,
 * so that checking it does not depend on how they were chosen, nor on what a reader makes of the
 * file. */
#pragma once

#include "model/model.h"

/* Up to this size, the samples are the whole base. */
#define TMT_SAMPLED_WHOLE_UP_TO (8 * TMT_MIB)

/* The stamps of all its files in one; 0 if one of them has none. */
uint64_t tmt_base_stamp(const struct tmt_model *base);

/* Adds a CBOR map of "size", "ranges" and "hash". */
int tmt_base_samples_take(struct tmt_runtime *runtime, const struct tmt_model *base,
			  struct tmt_buffer *out, struct tmt_error *err);

/* -EINVAL if `samples`, a map with those keys, is of other files. */
int tmt_base_samples_check(struct tmt_runtime *runtime, const struct tmt_model *base,
			   struct tmt_span samples, struct tmt_error *err);
