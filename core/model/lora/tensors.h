/* Gives a tensor of the base new values that are computed from an adapter's. It keeps its type, and
 * its values are rounded to that once, however many of these calls change it.
 *
 * What the adapter's tensors point to must last as long as the base's model. */
#pragma once

#include "model/lora/base.h"
#include "stream/numeric/low_rank.h"

/* Adds a low-rank update, whose sizes the caller has checked. `norms` may be NULL. */
int tmt_lora_add_product(struct tmt_lora_base *base, struct tmt_tensor *tensor,
			 struct tmt_low_rank update, const struct tmt_tensor *left,
			 const struct tmt_tensor *right, const struct tmt_tensor *norms,
			 struct tmt_error *err);

/* Adds `scale` times a vector of the same size. */
int tmt_lora_add_vector(struct tmt_lora_base *base, struct tmt_tensor *tensor,
			const struct tmt_tensor *vector, float scale, struct tmt_error *err);

/* Replaces the rows that a CBOR array numbers. */
int tmt_lora_replace_rows(struct tmt_lora_base *base, struct tmt_tensor *tensor,
			  struct tmt_span indices, const struct tmt_tensor *rows,
			  struct tmt_error *err);

/* Replaces the shape and all values. */
int tmt_lora_replace(struct tmt_lora_base *base, struct tmt_tensor *tensor,
		     const struct tmt_tensor *by, struct tmt_error *err);

/* Whether it is a dense tensor of f64, f32, f16 or bf16. */
bool tmt_lora_is_float(const struct tmt_tensor *tensor);

/* A shape as a C string for a message, which lives until the end of the enclosing block. */
#define TMT_SHOW_SHAPE(tensor) tmt_lora_show_shape((tensor), (char[TMT_SHOW_MAX]){ 0 })
const char *tmt_lora_show_shape(const struct tmt_tensor *tensor, char out[static TMT_SHOW_MAX]);
