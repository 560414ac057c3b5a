/* The tensors of a quantized model that no scheme has taken. Those that only serve to quantize
 * activations are dropped. Any other that looks like a scale might change the weights, and is a
 * reason to refuse. */
#pragma once

#include "model/quantized/layer.h"

/* For a layer that is described: fails as layer.h does, or else drops all its tensors but the
 * codes.
 */
int tmt_leftovers_finish_layer(const struct tmt_layer *layer, struct tmt_error *err);

/* Whether a tensor outside the quantized layers is a scale for activations or their cache. */
bool tmt_leftover_is_for_activations(const struct tmt_tensor *tensor);

/* Why a tensor that the recogniser has not marked keeps the model from being dense, or NULL.
 * `is_known` says whether the config's method is. */
const char *tmt_leftover_objection(const struct tmt_buffer *members,
				   const struct tmt_layer_member *member, bool is_known);
