/* Tensors whose bytes are another's, picked or reordered along its first axis. That is a matter of
 * whole bytes for dense tensors and for ggml's blocks, and any other tensor is refused.
 *
 * The results lie in the arena, and borrow from the tensor. */
#pragma once

#include "model/tensor.h"

/* What NumPy calls tensor[index]. The index must be in range. */
int tmt_rows_take(const struct tmt_tensor *tensor, uint64_t index, struct tmt_arena *arena,
		  const struct tmt_tensor **out, struct tmt_error *err);

/* In each of `heads` equal runs of rows, the even rows and then the odd ones. */
int tmt_rows_deinterleave(const struct tmt_tensor *tensor, uint64_t heads, struct tmt_arena *arena,
			  const struct tmt_tensor **out, struct tmt_error *err);
