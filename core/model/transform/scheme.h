/* Quantization schemes whose scales are tensors of their own, such as FP8 and GPTQ. A layer of such
 * a model is a tensor of codes and its companions, and the codes alone are not the layer's values.
 *
 * tmt_transform_schemes recognises such tensors by their keys and types, and sets their `scheme`
 * and `scheme_role`. It must see all of the model's tensors, and may read the config.json beside
 * it. */
#pragma once

#include "model/model.h"

/* A tensor's `scheme_role`, if it has a `scheme`. */
enum tmt_scheme_role {
	TMT_SCHEME_CODES,
	TMT_SCHEME_COMPANION, /* scales, zero points or the like */
	TMT_SCHEME_ORPHAN,    /* a companion whose codes are in another file */
};

/* The keys of the two inputs of an ONNX operator that dequantizes. */
struct tmt_scaled_input {
	struct tmt_span codes, scale;
};

/* Marks the tensors that a buffer of tmt_scaled_input names. Other inputs are activations. */
int tmt_schemes_mark_onnx(struct tmt_model *model, const struct tmt_buffer *inputs,
			  struct tmt_error *err);

const char *tmt_scheme_name(const struct tmt_scheme *scheme);

/* Records why a tensor's layer cannot be dequantized, for the two calls below. `cause` is a clause,
 * such as "it has no scale". It and the scheme's name are copied. */
int tmt_scheme_set_cause(struct tmt_tensor *tensor, const char *name, const char *cause,
			 struct tmt_arena *arena, struct tmt_error *err);

/* -ENOTSUP, naming a tensor that has a `scheme`, that scheme, and the cause. */
int tmt_scheme_refuse(const struct tmt_tensor *tensor, struct tmt_error *err);

/* -ENOTSUP, naming the scheme and one tensor, if the model has codes or an orphan. */
int tmt_schemes_refuse(const struct tmt_model *model, struct tmt_error *err);
