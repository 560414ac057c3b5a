/* The model that an adapter is merged into: its config, and its tensors by the names that a loaded
 * Python model gives them, which may have gained or lost a prefix. */
#pragma once

#include "base/cbor.h"
#include "model/transform/transform.h"

#define TMT_NO_TENSOR SIZE_MAX

struct tmt_lora_base {
	const struct tmt_transform_input *input;
	struct tmt_model *model;
	struct tmt_span config;	  /* config.json as a CBOR map, or absent */
	struct tmt_buffer parsed; /* holds that */
	struct tmt_buffer names;  /* private */
};

/* Fills zeroed `out`. The config is the model's side file, or else the one beside its file. */
int tmt_lora_base_open(const struct tmt_transform_input *input, struct tmt_lora_base *out,
		       struct tmt_error *err);
void tmt_lora_base_free(struct tmt_lora_base *base);

/* Adds a tensor under a copy of `name`, and gives its index. */
int tmt_lora_base_add(struct tmt_lora_base *base, struct tmt_span name, struct tmt_tensor tensor,
		      size_t *out, struct tmt_error *err);

/* How many names are `end`, or have it behind a dot or a slash. Gives the index of one of those. If
 * `elements` is not 0, only tensors of that size count. */
size_t tmt_lora_base_count_ending(const struct tmt_lora_base *base, struct tmt_span end,
				  uint64_t elements, size_t *index);

/* Gives the index of the tensor that Python calls `name`, or TMT_NO_TENSOR. Fails if several could
 * be meant, even after preferring those with this many elements. */
int tmt_lora_base_find(const struct tmt_lora_base *base, struct tmt_span name, uint64_t elements,
		       size_t *out, struct tmt_error *err);

/* A setting of the config, or of its `text_config`; absent if neither has it. */
struct tmt_span tmt_lora_base_setting(const struct tmt_lora_base *base, const char *key);

/* Adds all of a JSON file, or fails with -EFBIG. */
int tmt_lora_read_config(struct tmt_source *source, struct tmt_buffer *out, struct tmt_error *err);
