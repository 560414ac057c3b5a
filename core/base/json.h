/* JSON, to and from CBOR, which is how every layer holds structured values. */
#pragma once

#include "base/cbor.h"

/* Parses one JSON value into a CBOR item that counts as checked. Pairs keep their order and
 * repeats, keys may hold NUL, and integers keep all 64 bits. */
int tmt_json_parse(struct tmt_span json, struct tmt_buffer *out, struct tmt_error *err);

/* The same for text that `next` gives in pieces, each valid until the next call, the last empty. */
typedef int tmt_json_reader(void *context, struct tmt_span *piece, struct tmt_error *err);
int tmt_json_parse_pieces(tmt_json_reader *next, void *context, struct tmt_buffer *out,
			  struct tmt_error *err);

/* As tmt_json_parse(), and also takes the NaN, Infinity and -Infinity that Python writes. */
int tmt_json_parse_python(struct tmt_span json, struct tmt_buffer *out, struct tmt_error *err);

/* Adds a quoted string. Invalid UTF-8 is written as lone surrogates, as Python reads it back. */
void tmt_json_add_string(struct tmt_buffer *out, struct tmt_span text);

/* Adds a CBOR item as compact JSON. What JSON lacks becomes a string: bytes in hex, "NaN",
 * "Infinity", and map keys that are not text. Tags are dropped. */
void tmt_json_add_cbor(struct tmt_buffer *out, struct tmt_span item);
