/* Refusing work that a small file declares but that could not be finished.
 *
 * A stride of 0, a sparse layout or chunks that were never written let a few stored bytes stand for
 * any number of values. A command expands each stored byte to at most 4,096 values, and beyond that
 * has one allowance of 2^34 values for all its tensors. */
#pragma once

#include "model/tensor.h"

/* Adds to `*used`, which is 0 at first, the charge for going through all of a tensor's values.
 * Fails with -EFBIG, and charges nothing, if the allowance does not cover that. */
int tmt_allowance_charge(uint64_t *used, const struct tmt_tensor *tensor, struct tmt_error *err);

/* Whether the tensor's parts are, by that measure, no larger than what is stored. */
bool tmt_parts_are_stored(const struct tmt_tensor *tensor);

/* The disk space that copying some tensors takes. Zeroed at first. */
struct tmt_space_needed {
	uint64_t total, largest; /* bytes */
	uint64_t unstored;	 /* of the total, those beyond 4,096 for each stored byte */
};

void tmt_space_needed_add(struct tmt_space_needed *needed, const struct tmt_tensor *tensor,
			  uint64_t size);

/* Fails with -ENOSPC if the filesystem of `fd` has less free space than `least`, which is what the
 * copy is sure to take, or than the total if that is past the allowance. */
int tmt_space_check(const struct tmt_space_needed *needed, uint64_t least, int fd,
		    struct tmt_error *err);
