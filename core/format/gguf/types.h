/* The types of GGUF's metadata, which CBOR does not keep.
 *
 * A type is a CBOR item: text such as "u16" or "[f32]", or for an array of arrays, an array of
 * their types. Where none is recorded, or the value no longer fits it, the value suggests one. */
#pragma once

#include "format/format.h"

#define TMT_GGUF_NAME "gguf"

enum tmt_gguf_type {
	TMT_GGUF_U8,
	TMT_GGUF_I8,
	TMT_GGUF_U16,
	TMT_GGUF_I16,
	TMT_GGUF_U32,
	TMT_GGUF_I32,
	TMT_GGUF_F32,
	TMT_GGUF_BOOL,
	TMT_GGUF_STRING,
	TMT_GGUF_ARRAY,
	TMT_GGUF_U64,
	TMT_GGUF_I64,
	TMT_GGUF_F64,
	TMT_GGUF_TYPES,
};

/* In bytes; 0 for strings and arrays. */
size_t tmt_gguf_width(enum tmt_gguf_type type);
bool tmt_gguf_is_signed(enum tmt_gguf_type type);

/* Adds the item for a type other than TMT_GGUF_ARRAY, or for an array of it. */
void tmt_gguf_add_type(struct tmt_buffer *out, enum tmt_gguf_type type, bool is_array);

/* Adds the type that a value suggests; nothing if GGUF has no such values. */
void tmt_gguf_add_suggested_type(struct tmt_buffer *out, struct tmt_span value);

/* Whether GGUF has a type for the value. It has none for maps or for arrays of mixed kinds. */
bool tmt_gguf_holds(struct tmt_span value);

/* Whether the value is an array that starts with an array. */
bool tmt_gguf_is_nested(struct tmt_span value);

/* Add a number of `width` bytes, and a string behind its length, as a GGUF file has them. */
void tmt_gguf_add_integer(struct tmt_buffer *out, uint64_t number, size_t width);
void tmt_gguf_add_string(struct tmt_buffer *out, struct tmt_span text);

/* Adds a value that GGUF holds, behind the number of its type. `type` may be absent. */
void tmt_gguf_add_value(struct tmt_buffer *out, struct tmt_span value, struct tmt_span type);

/* Adds a new value for an attribute of this type, with its floats rounded to their width. -EINVAL
 * if it is not of that type, or out of its range. */
int tmt_gguf_conform(struct tmt_buffer *out, struct tmt_span value, struct tmt_span type,
		     struct tmt_error *err);

/* If the model's attributes came from GGUF, records the type of each, so that edits keep it. */
int tmt_gguf_pin_types(struct tmt_model *model, struct tmt_error *err);

/* The number of a type of tensor that has no blocks, and the reverse. Negative or NULL for none. */
int64_t tmt_gguf_number_of(const struct tmt_dtype *dtype);
const struct tmt_dtype *tmt_gguf_dtype_numbered(uint64_t number);

/* The format's `lay_out`. */
int tmt_gguf_lay_out(const struct tmt_model *model, struct tmt_concat *file, struct tmt_error *err);
