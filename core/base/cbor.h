/* CBOR (RFC 8949), read in place. An "item" is the span of one encoded value.
 *
 * Written by hand because libcbor hides offsets and the widths of lengths: zTensor 2 refuses any
 * but the shortest form, and an edit must copy the keys it does not know byte for byte.
 *
 * Only tmt_cbor_check() takes untrusted bytes. The rest need items that have passed it. */
#pragma once

#include "base/buffer.h"

enum tmt_cbor_kind {
	/* The first seven are the major types. */
	TMT_CBOR_UINT,
	TMT_CBOR_NEGATIVE,
	TMT_CBOR_BYTES,
	TMT_CBOR_TEXT,
	TMT_CBOR_ARRAY,
	TMT_CBOR_MAP,
	TMT_CBOR_TAG,
	TMT_CBOR_SIMPLE, /* null, and the values without a name */
	TMT_CBOR_BOOL,
	TMT_CBOR_FLOAT,
	TMT_CBOR_ABSENT,
};

enum {
	TMT_CBOR_FALSE = 0xf4,
	TMT_CBOR_TRUE = 0xf5,
	TMT_CBOR_NULL = 0xf6,
	TMT_CBOR_BREAK = 0xff,
	TMT_CBOR_INDEFINITE = 31,
	TMT_MAX_NESTING = 256,
};

struct tmt_cbor_head {
	enum tmt_cbor_kind kind;
	bool indefinite;
	uint64_t argument;
	size_t len; /* of the head itself */
};

struct tmt_cbor_rules {
	bool deterministic; /* RFC 8949 section 4.2.1, without tags or unnamed simple values */
	unsigned max_depth; /* the root is at 0 */
};

/* Checks that `bytes` is exactly one item. Returns 1 if it holds strings in chunks, which
 * tmt_cbor_normalize() must join before they can be read, else 0, or -EBADMSG. */
int tmt_cbor_check(struct tmt_span bytes, struct tmt_cbor_rules rules, struct tmt_error *err);

struct tmt_cbor_head tmt_cbor_head(const char *item);

enum { TMT_CBOR_HEAD_MAX = 9 };

/* These write the shortest form of a head or a float, and return its length. */
size_t tmt_cbor_encode_head(uint8_t out[static TMT_CBOR_HEAD_MAX], enum tmt_cbor_kind major,
			    uint64_t argument);
size_t tmt_cbor_encode_float(uint8_t out[static TMT_CBOR_HEAD_MAX], double value);

/* The item that starts at `start`. */
struct tmt_span tmt_cbor_item(const char *start);

enum tmt_cbor_kind tmt_cbor_kind(struct tmt_span item);
bool tmt_cbor_is_null(struct tmt_span item);

/* These are false if the item is absent or of another kind. */
bool tmt_cbor_uint(struct tmt_span item, uint64_t *out);
bool tmt_cbor_text(struct tmt_span item, struct tmt_span *out);
bool tmt_cbor_text_is(struct tmt_span item, const char *string);

/* The value of an integer or a float. */
double tmt_cbor_number(struct tmt_span item);

struct tmt_cbor_cursor {
	const char *next;
	uint64_t left;
	bool indefinite;
};

/* Walks an array or a map. Anything else, an absent item too, has no members. */
struct tmt_cbor_cursor tmt_cbor_enter(struct tmt_span item);
bool tmt_cbor_next(struct tmt_cbor_cursor *cursor, struct tmt_span *item);
bool tmt_cbor_next_pair(struct tmt_cbor_cursor *cursor, struct tmt_span *key,
			struct tmt_span *value);

/* Members of an array, or pairs of a map. */
uint64_t tmt_cbor_count(struct tmt_span item);

/* The value under a text key (the last, if it is repeated), or an absent span. */
struct tmt_span tmt_cbor_get(struct tmt_span map, const char *key);

/* Looks up several keys in one pass. `keys` ends with NULL, and values[i] belongs to keys[i].
 * Returns how many pairs have some other key. */
size_t tmt_cbor_fields(struct tmt_span map, const char *const *keys, struct tmt_span *values);

/* These loop over an array's items, or a map's pairs. Both take an absent span too. */
#define TMT_FOR_CBOR_ITEMS(item, array)                                                            \
	for (struct tmt_cbor_cursor item##_at = tmt_cbor_enter(array), *item##_once = &item##_at;  \
	     item##_once; item##_once = NULL)                                                      \
		for (struct tmt_span(item); tmt_cbor_next(&item##_at, &(item));)
#define TMT_FOR_CBOR_PAIRS(key, value, map)                                                        \
	for (struct tmt_cbor_cursor key##_at = tmt_cbor_enter(map), *key##_once = &key##_at;       \
	     key##_once; key##_once = NULL)                                                        \
		for (struct tmt_span(key), (value);                                                \
		     tmt_cbor_next_pair(&key##_at, &(key), &(value));)
