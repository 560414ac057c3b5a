/* Any tensor of real numbers as a dense array of floats: cast, dequantized or scattered. */
#pragma once

#include "model/model.h"

/* -ENOTSUP, with the reason, for a tensor whose values we cannot work out, or that is complex. */
int tmt_dense_check(const struct tmt_tensor *tensor, struct tmt_error *err);

/* The type to serve the values in when none is asked for: f32, or for a sparse tensor whose values
 * f32 cannot hold, their own. */
const struct tmt_dtype *tmt_dense_exact_dtype(const struct tmt_tensor *tensor);

/* A computed part with the tensor's values in C order, rounded to nearest even. `dtype` is the
 * exact type, f64, f32, f16 or bf16. A read costs only the blocks that it touches, and fails with
 * -EIO for a finite value that would become infinite. The part borrows the tensor's parts and name.
 */
int tmt_dense_part(const struct tmt_tensor *tensor, const struct tmt_dtype *dtype,
		   struct tmt_arena *arena, struct tmt_part *out, struct tmt_error *err);

/* Opens such a part. The stream borrows nothing from `tensor`. */
int tmt_dense_open(struct tmt_runtime *runtime, const struct tmt_tensor *tensor,
		   const struct tmt_dtype *dtype, struct tmt_stream **out, struct tmt_error *err);
