/* Refusing a copy that the disk has no room for. */
#pragma once

#include "model/allowance.h"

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
