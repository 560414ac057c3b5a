/* A PEFT adapter's tensors, sorted by their keys into what they change in the base. */
#pragma once

#include "model/lora/config.h"
#include "model/model.h"

enum tmt_lora_role {
	TMT_LORA_A,
	TMT_LORA_B,
	TMT_LORA_EMBEDDING_A,
	TMT_LORA_EMBEDDING_B,
	TMT_LORA_BIAS,
	TMT_LORA_MAGNITUDE,
	TMT_LORA_TOKENS, /* rows that replace some of the weight's */
	TMT_LORA_WHOLE,	 /* a tensor that replaces the base's */
	TMT_LORA_COPY,	 /* the same from `modules_to_save`, which leaves a tied tensor alone */
	TMT_LORA_ROLES,
};

/* All that the adapter has for one tensor of the base. */
struct tmt_lora_change {
	struct tmt_span name;	/* of that tensor, as the Python model has it */
	struct tmt_span module; /* the name without its last component */
	const struct tmt_tensor *tensors[TMT_LORA_ROLES]; /* the adapter's; each may be NULL */
	size_t target; /* its index in the base's model, once it has been found */
};

struct tmt_lora_adapter {
	struct tmt_lora_config config;
	struct tmt_buffer changes; /* tmt_lora_change, in the order of their names */
	struct tmt_arena arena;
};

#define TMT_FOR_CHANGES(change, adapter)                                                           \
	TMT_FOR_ITEMS(struct tmt_lora_change, change, &(adapter)->changes)

/* Fills zeroed `out`, which borrows the tensors of `weights`. Refuses a key that is not understood,
 * and a layer that lacks a tensor which the config implies. */
int tmt_lora_adapter_read(struct tmt_span config, const struct tmt_model *weights,
			  struct tmt_lora_adapter *out, struct tmt_error *err);
void tmt_lora_adapter_free(struct tmt_lora_adapter *adapter);

/* The factor A or B of either kind of layer, or NULL. */
static inline const struct tmt_tensor *tmt_lora_a(const struct tmt_lora_change *change)
{
	return change->tensors[TMT_LORA_A] ?: change->tensors[TMT_LORA_EMBEDDING_A];
}

static inline const struct tmt_tensor *tmt_lora_b(const struct tmt_lora_change *change)
{
	return change->tensors[TMT_LORA_B] ?: change->tensors[TMT_LORA_EMBEDDING_B];
}

/* Prefixes the explanation with the layer that it is about. */
#define tmt_lora_fail_in(err, rc, change)                                                          \
	tmt_fail_in(err, rc, "layer '%s'",                                                         \
		    TMT_SHOW((change)->module.len ? (change)->module : (change)->name))
