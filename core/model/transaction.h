/* A transaction: changes to a model that take effect together or not at all. It is plain data. The
 * container stores it, and the live model then applies it; to roll it back, free it. */
#pragma once

#include "model/attributes.h"
#include "model/tensor.h"

/* Adds a tensor, replaces one, or removes one. */
struct tmt_change {
	const struct tmt_tensor *before; /* as the model has it, or NULL */
	const struct tmt_tensor *after;	 /* from tmt_tensor_copy(), or NULL */
};

/* A model's attributes, with the memory and the index that belong to them. */
struct tmt_attribute_set {
	struct tmt_span map;
	struct tmt_buffer bytes; /* empty if `map` is borrowed */
	struct tmt_attribute_index index;
	/* In a transaction: `map` is only a patch, for tmt_attribute_patch_next(), and has no
	 * index. */
	bool is_patch;
};

void tmt_attribute_set_free(struct tmt_attribute_set *set);

/* Start it zeroed. */
struct tmt_transaction {
	struct tmt_buffer changes;	     /* tmt_change; holds a reference to each `after` */
	struct tmt_attribute_set attributes; /* its map is absent if they stay as they are */
	/* A hint, or 0: there is one change, which does nothing but give a tensor a time, and add,
	 * replace or remove the part whose index is 1 less than this. */
	size_t only_part;
};

void tmt_transaction_free(struct tmt_transaction *transaction);
#define TMT_TRANSACTION(name) TMT_CLEANUP(tmt_transaction_free) struct tmt_transaction name = { 0 }

/* A tensor may be in one change only. */
int tmt_transaction_add(struct tmt_transaction *transaction, struct tmt_change change,
			struct tmt_error *err);

/* Replaces all of the model's attributes by a copy of `map`. */
int tmt_transaction_set_attributes(struct tmt_transaction *transaction, struct tmt_span map,
				   struct tmt_error *err);

/* Adds to the patch that one attribute gets the item `value`, or is removed if that is absent. Not
 * together with tmt_transaction_set_attributes(). */
int tmt_transaction_patch_attribute(struct tmt_transaction *transaction, struct tmt_span key,
				    struct tmt_span value, struct tmt_error *err);

/* Steps through a patch, with a cursor from tmt_cbor_enter(). */
bool tmt_attribute_patch_next(struct tmt_cbor_cursor *cursor, struct tmt_span *key,
			      struct tmt_span *value);

static inline size_t tmt_transaction_count(const struct tmt_transaction *transaction)
{
	return TMT_ITEM_COUNT(&transaction->changes, struct tmt_change);
}
