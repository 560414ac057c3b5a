/* A PEFT adapter's adapter_config.json, as far as merging depends on it. */
#pragma once

#include "model/lora/pattern.h"

struct tmt_lora_config {
	double alpha, rank; /* the rank is 0 if it is not given */
	struct tmt_patterns alphas, ranks;
	bool is_rank_stabilized, has_magnitudes, has_biases, says_transposed, keeps_tie;
	/* CBOR items in `parsed`, or absent. */
	struct tmt_span saved_modules, token_indices, task;
	struct tmt_buffer parsed;
};

/* Fills zeroed `out`. Refuses every setting that is unknown, or under which the adapter is more
 * than an update of the base's weights. */
int tmt_lora_config_read(struct tmt_span json, struct tmt_lora_config *out, struct tmt_error *err);
void tmt_lora_config_free(struct tmt_lora_config *config);

/* What a module's product is multiplied by. Fails if `rank` is not what the config gives it. */
int tmt_lora_config_scale(const struct tmt_lora_config *config, struct tmt_span module,
			  uint64_t rank, double *out, struct tmt_error *err);

/* Whether the tensor of this name lies in one of `modules_to_save`. */
bool tmt_lora_config_saves(const struct tmt_lora_config *config, struct tmt_span name);

/* The CBOR array of the rows that a module's trainable tokens replace, or an absent span. */
struct tmt_span tmt_lora_config_tokens(const struct tmt_lora_config *config,
				       struct tmt_span module);
