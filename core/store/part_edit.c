#include "store/part_edit.h"

#include "model/part_hashes.h"

static struct tmt_tensor cut_down(const struct tmt_tensor *tensor, size_t index, bool has_part)
{
	struct tmt_tensor cut = *tensor;
	cut.parts += index;
	cut.part_count = has_part;
	cut.owner = NULL;
	return cut;
}

static uint64_t sum_of(const struct tmt_tensor *tensor)
{
	uint64_t sum = 0;
	TMT_FOR_PARTS(part, tensor)
		sum += tmt_part_hash(part);
	return sum;
}

static struct tmt_zt_record status_of(const struct tmt_tensor *tensor, uint64_t sum)
{
	struct tmt_tensor bare = cut_down(tensor, 0, false);
	struct tmt_zt_record record = tmt_zt_record_of(&bare);
	tmt_store_le64(record.fingerprint, tmt_tensor_fingerprint_with(tensor, sum));
	return record;
}

int tmt_part_edit_apply(struct tmt_manifest *manifest, const struct tmt_transaction *transaction,
			struct tmt_part_edit_memo *memo, struct tmt_part_edit *out,
			struct tmt_error *err)
{
	assert(transaction->only_part > 0 && tmt_transaction_count(transaction) == 1);
	const struct tmt_change *whole = TMT_ITEMS(&transaction->changes, struct tmt_change);
	size_t index = transaction->only_part - 1;
	size_t had = whole->before->part_count, has = whole->after->part_count;
	*out = (struct tmt_part_edit){
		.transaction.changes = { .bytes = (char *)&out->change,
					 .len = sizeof(out->change) },
		.change = { &out->before, &out->after },
		.before = cut_down(whole->before, index, had >= has),
		.after = cut_down(whole->after, index, has >= had),
	};
	TMT_TRY(tmt_manifest_set_part(manifest, has < had ? &out->before : &out->after, has < had,
				      err));

	uint64_t before = memo->tensor == whole->before ? memo->sum : sum_of(whole->before);
	uint64_t after = before - sum_of(&out->before) + sum_of(&out->after);
	tmt_tensor_unref(memo->tensor);
	*memo = (struct tmt_part_edit_memo){ tmt_tensor_ref(whole->after), after };
	struct tmt_status_table *status = tmt_manifest_status(manifest);
	tmt_model_times_advance(&status->times, &out->transaction);
	return tmt_status_table_replace(status, status_of(whole->before, before),
					status_of(whole->after, after), err);
}
