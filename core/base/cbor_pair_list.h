/* The encoded pairs of a CBOR map, in the order of deterministic CBOR, of which any one can be
 * replaced at the cost of moving the bytes behind it. Running out of memory is sticky. */
#pragma once

#include "base/cbor.h"

/* Start it zeroed. */
struct tmt_cbor_pair_list {
	struct tmt_buffer bytes;
	struct tmt_buffer starts; /* size_t: of each pair in `bytes` */
};

void tmt_cbor_pair_list_free(struct tmt_cbor_pair_list *list);

static inline bool tmt_cbor_pair_list_has_failed(const struct tmt_cbor_pair_list *list)
{
	return list->bytes.failed || list->starts.failed;
}

/* Starts a pair that sorts after all others. The caller adds it to the buffer returned. */
struct tmt_buffer *tmt_cbor_pair_list_append(struct tmt_cbor_pair_list *list);

/* Puts `pair` in the place of the one whose key is the item `key`, or where that would be. An empty
 * `pair` removes it. */
void tmt_cbor_pair_list_replace(struct tmt_cbor_pair_list *list, struct tmt_span key,
				struct tmt_span pair);
