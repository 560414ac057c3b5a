/* Merges a PEFT adapter into a model, whose tensors then compute their new values as they are read.
 *
 * adapter.h sorts the adapter's keys, and base.h finds the tensors that they name. Those that are
 * replaced come first, then layer.h adds the products, and vocabulary.h sees to tied weights. */
#pragma once

#include "model/transform/transform.h"

/* `config` is the text of adapter_config.json. The input's model takes over the memory and sources
 * of `weights`. A failure names the layer and the cause, and leaves a model that must not be
 * served.
 */
int tmt_lora_merge(const struct tmt_transform_input *input, struct tmt_span config,
		   struct tmt_model *weights, double scale, struct tmt_error *err);
