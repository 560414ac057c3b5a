#include "model/transaction.h"

void tmt_attribute_set_free(struct tmt_attribute_set *set)
{
	tmt_buffer_free(&set->bytes);
	tmt_attribute_index_free(&set->index);
	set->map = TMT_NO_SPAN;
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
