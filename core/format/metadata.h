/* Attributes as the flat metadata of safetensors and GGUF, and back.
 *
 * Neither format has a place for a tensor's own attributes, and each has to write some values as
 * JSON text. Two keys, added only when they are needed, keep what would be lost:
 *
 *   tensormount.tensor_attributes  {TENSOR: {KEY: VALUE}}
 *   tensormount.types              {"json": {KEY: EXACT}, "gguf": {KEY: TYPE}}
 *
 * "json" lists the keys whose text stands for another kind of value. EXACT is null, or where JSON
 * cannot express the value (NaN, bytes), its CBOR in hex. */
#pragma once

#include "model/model.h"

/* Whether a format can write this value as what it is. */
typedef bool tmt_metadata_holds(struct tmt_span value);

/* Adds the map to write: the model's attributes and those two keys, with every value that the
 * format does not hold turned into UTF-8 text. `gguf_types` may be absent. */
int tmt_metadata_pack(struct tmt_buffer *out, const struct tmt_model *model,
		      tmt_metadata_holds *holds, struct tmt_span gguf_types, struct tmt_error *err);

/* The reverse, for a model that has just been read. What another program has changed or broken
 * stays the text that it is. */
int tmt_metadata_unpack(struct tmt_model *model, struct tmt_error *err);
