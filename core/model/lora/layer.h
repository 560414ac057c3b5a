/* Works out how a layer's factors lie in the base's weight, and adds their product to it. */
#pragma once

#include "model/lora/adapter.h"
#include "model/lora/base.h"

/* Merges the factors of every change, which must have its `target`, and the biases of those.
 * `scale` multiplies the config's. */
int tmt_lora_merge_layers(struct tmt_lora_base *base, const struct tmt_lora_adapter *adapter,
			  double scale, struct tmt_error *err);
