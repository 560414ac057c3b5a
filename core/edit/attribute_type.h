/* The type of an attribute as users see it: "string", "bool", a number's GGUF type such as "u32",
 * or "json" for anything else.
 *
 * In all of these, values are CBOR items, and `recorded` is the GGUF type that the model has for
 * the attribute's key (format/gguf/types.h), or absent. */
#pragma once

#include "base/buffer.h"

/* Adds the GGUF type that a GGUF file would give a number, as an item. False if it is no number
 * that GGUF holds. */
bool tmt_attribute_add_number_type(struct tmt_buffer *out, struct tmt_span value,
				   struct tmt_span recorded);

void tmt_attribute_add_type_name(struct tmt_buffer *out, struct tmt_span value,
				 struct tmt_span recorded);

/* Adds the value of the type `name` that `text` stands for. Empty text stands for zero, false or
 * null. -EINVAL if it is no such value, or if the value would not be shown with that type. */
int tmt_attribute_parse_as(struct tmt_buffer *out, struct tmt_span name, struct tmt_span text,
			   struct tmt_span recorded, struct tmt_error *err);
