/* Tensors whose values are computed as another type: -o dtype=, and what .as/npy converts. */
#pragma once

#include "model/model.h"

/* Replaces each float, quantized and sparse tensor by a dense one of `dtype`, whose bytes are
 * computed as they are read. With `verify`, the original's digests are checked before that.
 * -ENOTSUP, naming a tensor, unless all of them can be given their true values. */
int tmt_model_apply_dtype(struct tmt_model *model, const struct tmt_dtype *dtype, bool verify,
			  struct tmt_error *err);

/* Replaces one tensor in that way, with a type that NumPy has and that holds its values. What the
 * original points to must last as long as the arena. */
int tmt_tensor_as_numpy(struct tmt_tensor *tensor, bool verify, struct tmt_arena *arena,
			struct tmt_error *err);

/* For a tensor that `follows_dtype`: its values as f32, from what is stored. */
int tmt_tensor_open_as_f32(struct tmt_runtime *runtime, const struct tmt_tensor *tensor,
			   struct tmt_stream **out, struct tmt_error *err);
