/* Where one rank's piece of a DTensor or a ShardedTensor lies in the whole. */
#pragma once

#include "format/torch/dense.h"
#include "format/torch/pieces.h"

/* The file that is being read. */
struct tmt_rank_file {
	struct tmt_joiner *joiner;
	const char *name; /* in the arena of the set of files */
};

/* Adds the pieces that the file has of a distributed tensor. -ENOTSUP for placements that cannot be
 * joined, such as an unreduced Partial. */
int tmt_placement_add(const struct tmt_rank_file *file, struct tmt_torch *torch,
		      struct tmt_span name, const struct tmt_torch_wrapper *wrapper,
		      struct tmt_error *err);
