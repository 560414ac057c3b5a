#include "model/transaction.h"

void tmt_attribute_set_free(struct tmt_attribute_set *set)
{
	tmt_buffer_free(&set->bytes);
	tmt_attribute_index_free(&set->index);
	set->map = TMT_NO_SPAN;
	set->is_patch = false;
}

void tmt_transaction_free(struct tmt_transaction *transaction)
{
	TMT_FOR_ITEMS(struct tmt_change, change, &transaction->changes)
		tmt_tensor_unref(change->after);
	tmt_buffer_free(&transaction->changes);
	tmt_attribute_set_free(&transaction->attributes);
}

int tmt_transaction_add(struct tmt_transaction *transaction, struct tmt_change change,
			struct tmt_error *err)
{
	struct tmt_change *added = tmt_buffer_extend(&transaction->changes, sizeof(*added));
	if (!added)
		return tmt_fail_memory(err);
	*added = (struct tmt_change){ change.before, tmt_tensor_ref(change.after) };
	return 0;
}

int tmt_transaction_set_attributes(struct tmt_transaction *transaction, struct tmt_span map,
				   struct tmt_error *err)
{
	struct tmt_attribute_set *set = &transaction->attributes;
	tmt_attribute_set_free(set);
	tmt_buffer_add_span(&set->bytes, map);
	TMT_TRY(tmt_buffer_check(&set->bytes, err));
	set->map = tmt_buffer_span(&set->bytes);
	return tmt_attribute_index_build(&set->index, set->map, err);
}

/* A patch is a map in which each value is an array, of the new item or of none. */
int tmt_transaction_patch_attribute(struct tmt_transaction *transaction, struct tmt_span key,
				    struct tmt_span value, struct tmt_error *err)
{
	struct tmt_attribute_set *set = &transaction->attributes;
	assert(set->is_patch || !set->map.bytes);
	TMT_CBOR_MAP(patch);
	TMT_BUFFER(bytes);
	tmt_cbor_map_copy_others(&patch, set->map, (const char *const[]){ NULL });
	struct tmt_buffer *array = tmt_cbor_map_key(&patch, key);
	tmt_cbor_add_head(array, TMT_CBOR_ARRAY, value.bytes ? 1 : 0);
	tmt_buffer_add_span(array, value);
	tmt_attributes_finish(&patch, &bytes);
	TMT_TRY(tmt_buffer_check(&bytes, err));
	TMT_SWAP(set->bytes, bytes);
	set->map = tmt_buffer_span(&set->bytes);
	set->is_patch = true;
	return 0;
}

bool tmt_attribute_patch_next(struct tmt_cbor_cursor *cursor, struct tmt_span *key,
			      struct tmt_span *value)
{
	if (!tmt_attributes_next(cursor, key, value))
		return false;
	*value = value->len > 1 ? tmt_span_after(*value, 1) : TMT_NO_SPAN;
	return true;
}
