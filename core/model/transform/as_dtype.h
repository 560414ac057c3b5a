/* Tensors whose values are computed as another type, as their bytes are read.
 *
 * tmt_transform_dtype, behind -o dtype=, replaces each float, quantized and sparse tensor by a
 * dense one. It gives -ENOTSUP, naming a tensor, unless all of them can have their true values. */
#pragma once

#include "model/model.h"

/* Whether its layout is neither dense nor sparse. */
bool tmt_tensor_is_quantized(const struct tmt_tensor *tensor);

/* Replaces one tensor in that way, unless it is dense and no float. `verify` checks its digests
 * first. What the original points to must last as long as the arena. */
int tmt_tensor_cast(struct tmt_tensor *tensor, const struct tmt_dtype *dtype, bool verify,
		    struct tmt_arena *arena, struct tmt_error *err);

/* The same for any tensor, with a type that NumPy has and that holds its values. */
int tmt_tensor_as_numpy(struct tmt_tensor *tensor, bool verify, struct tmt_arena *arena,
			struct tmt_error *err);

/* As tmt_dense_part(), except that a tensor which is a conversion already gives what that computes,
 * and not what it has rounded to the tensor's type. */
int tmt_unrounded_part(const struct tmt_tensor *tensor, const struct tmt_dtype *dtype,
		       struct tmt_arena *arena, struct tmt_part *out, struct tmt_error *err);

/* For a tensor that `follows_dtype`: its values as f32, from what is stored. */
int tmt_tensor_open_as_f32(struct tmt_runtime *runtime, const struct tmt_tensor *tensor,
			   struct tmt_stream **out, struct tmt_error *err);
