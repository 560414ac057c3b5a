/* Writing CBOR in its deterministic form (RFC 8949 section 4.2.1). */
#pragma once

#include "base/cbor.h"

void tmt_cbor_add_head(struct tmt_buffer *out, enum tmt_cbor_kind major, uint64_t argument);
void tmt_cbor_add_uint(struct tmt_buffer *out, uint64_t value);
void tmt_cbor_add_float(struct tmt_buffer *out, double value);
void tmt_cbor_add_text(struct tmt_buffer *out, struct tmt_span text);

/* Builds a map from pairs that come in any order. */
struct tmt_cbor_map {
	struct tmt_buffer pairs;
	size_t count;
};

void tmt_cbor_map_free(struct tmt_cbor_map *map);
#define TMT_CBOR_MAP(name) TMT_CLEANUP(tmt_cbor_map_free) struct tmt_cbor_map name = { 0 }

/* Starts a pair. The caller adds exactly one item, its value, to the buffer returned. */
struct tmt_buffer *tmt_cbor_map_key(struct tmt_cbor_map *map, struct tmt_span text);

/* Copies the pairs of the map `from`, except those under `keys`, which ends with NULL. */
void tmt_cbor_map_copy_others(struct tmt_cbor_map *map, struct tmt_span from,
			      const char *const *keys);

/* Adds the map to `out` with its keys sorted. Of pairs with equal keys, the last one stays. */
void tmt_cbor_map_finish(const struct tmt_cbor_map *map, struct tmt_buffer *out);

/* Adds a checked item with definite, shortest lengths and whole strings. With `sort`, map keys
 * are put in order and repeats dropped; without, all pairs stay as they come. */
void tmt_cbor_normalize(struct tmt_buffer *out, struct tmt_span item, bool sort);
