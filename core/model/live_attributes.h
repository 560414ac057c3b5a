/* A model's attributes as they change. Setting or removing one costs the same however many there
 * are, and they keep their order, which the GGUF view shows. Not thread-safe. */
#pragma once

#include "model/transaction.h"

/* Start it zeroed. */
struct tmt_live_attributes {
	struct tmt_attribute_set settled;
	struct tmt_cbor_tree *edits; /* since then, or NULL */
	uint64_t added;		     /* how many keys these have added */
};

/* Borrows `map`, which may be absent. */
int tmt_live_attributes_init(struct tmt_live_attributes *live, struct tmt_span map,
			     struct tmt_error *err);
void tmt_live_attributes_free(struct tmt_live_attributes *live);

/* The value, or an absent span. It is valid until the next call that is not const. */
struct tmt_span tmt_live_attributes_get(const struct tmt_live_attributes *live,
					struct tmt_span key);

/* Adds the map of them all, unless that is absent. */
void tmt_live_attributes_add(const struct tmt_live_attributes *live, struct tmt_buffer *out);

/* The same without a copy, valid as a value is. It costs nothing until they change again. */
int tmt_live_attributes_map(struct tmt_live_attributes *live, struct tmt_span *out,
			    struct tmt_error *err);

/* A transaction that patches the attributes is prepared before it is stored, so that applying it
 * cannot fail. Cancel it if either step fails. */
int tmt_live_attributes_prepare(struct tmt_live_attributes *live,
				const struct tmt_transaction *transaction, struct tmt_error *err);
void tmt_live_attributes_cancel(struct tmt_live_attributes *live);
void tmt_live_attributes_apply(struct tmt_live_attributes *live,
			       struct tmt_transaction *transaction);
