/* Which of the config_groups of compressed-tensors a layer may belong to. */
#pragma once

#include "model/quantized/config.h"

/* Adds a tmt_span for each group with weights that names the module, or if none does, for all that
 * have weights. `stem` is the module's name with a dot behind it. */
int tmt_targets_add_groups(struct tmt_buffer *out, const struct tmt_quantization *config,
			   struct tmt_span stem, struct tmt_error *err);
