/* For the formats that can be written as one stream: from a model to a header and its pieces. */
#pragma once

#include "model/model.h"
#include "stream/layout/concat.h"

/* Each fails with -ENOTSUP for what its format cannot hold. */
int tmt_safetensors_plan(const struct tmt_model *model, struct tmt_concat *plan,
			 struct tmt_error *err);
int tmt_gguf_plan(const struct tmt_model *model, struct tmt_concat *plan, struct tmt_error *err);

/* Appends a tensor of one part to the body, with zeros up to a multiple of `alignment`. */
int tmt_plan_add_tensor(struct tmt_concat *plan, const struct tmt_tensor *tensor,
			uint64_t alignment, struct tmt_error *err);

/* The same, as f32, for a tensor that -o dtype has made f16 or bf16. */
int tmt_plan_add_widened(struct tmt_concat *plan, const struct tmt_tensor *tensor,
			 uint64_t alignment, struct tmt_error *err);

/* Says that `format` cannot hold the tensor, and if -o dtype would help. Returns -ENOTSUP. */
int tmt_plan_refuse_type(const char *format, const struct tmt_tensor *tensor,
			 struct tmt_error *err);
