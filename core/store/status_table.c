#include "store/status_table.h"

#include "format/zt/records.h"

/* Each encoding sorts the edits, so they are merged for good once there are this many. */
enum { MERGE_FROM = 32 };

struct edit {
	struct tmt_zt_record record;
	size_t number; /* of the edits of one fingerprint, the highest counts */
	bool removes;
};

static size_t edit_count(const struct tmt_status_table *table)
{
	return TMT_ITEM_COUNT(&table->edits, struct edit);
}

void tmt_status_table_free(struct tmt_status_table *table)
{
	tmt_buffer_free(&table->records);
	tmt_buffer_free(&table->edits);
}

int tmt_status_table_load(struct tmt_status_table *table, const struct tmt_zt_status *status,
			  struct tmt_error *err)
{
	tmt_status_table_free(table);
	*table = (struct tmt_status_table){ .is_in_use = true,
					    .times = status->times,
					    .kept_times = status->times,
					    .base_time = status->base_time };
	tmt_buffer_add_span(&table->records, status->records);
	tmt_buffer_sort(&table->records, sizeof(struct tmt_zt_record), tmt_zt_record_compare);
	return tmt_buffer_check(&table->records, err);
}

static int compare_edits(const void *left, const void *right)
{
	const struct edit *a = left, *b = right;
	return tmt_zt_record_compare(a, b) ?: tmt_order(a->number, b->number);
}

/* The index of the first record from `low` on that does not sort before `key`. */
static size_t find(const struct tmt_status_table *table, size_t low, const void *key)
{
	const struct tmt_zt_record *records = TMT_ITEMS(&table->records, struct tmt_zt_record);
	size_t high = TMT_ITEM_COUNT(&table->records, struct tmt_zt_record);
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (tmt_zt_record_compare(&records[middle], key) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static void add_merged(const struct tmt_status_table *table, struct tmt_buffer *out)
{
	const struct tmt_zt_record *records = TMT_ITEMS(&table->records, struct tmt_zt_record);
	size_t count = TMT_ITEM_COUNT(&table->records, struct tmt_zt_record), done = 0;
	TMT_BUFFER(sorted);
	tmt_buffer_add_span(&sorted, tmt_buffer_span(&table->edits));
	tmt_buffer_sort(&sorted, sizeof(struct edit), compare_edits);
	const struct edit *edits = TMT_ITEMS(&sorted, struct edit);
	for (size_t i = 0, end = TMT_ITEM_COUNT(&sorted, struct edit); i < end; i++) {
		if (i + 1 < end && tmt_zt_record_compare(&edits[i], &edits[i + 1]) == 0)
			continue;
		size_t at = find(table, done, &edits[i]);
		if (at > done)
			tmt_buffer_add(out, &records[done], (at - done) * sizeof(*records));
		for (done = at; done < count && !tmt_zt_record_compare(&records[done], &edits[i]);)
			done++;
		if (!edits[i].removes)
			tmt_buffer_add(out, &edits[i].record, sizeof(*records));
	}
	if (count > done)
		tmt_buffer_add(out, &records[done], (count - done) * sizeof(*records));
	out->failed |= sorted.failed;
}

/* Only after an encoding, which took as long: many edits between two must not each pay for it. */
static int merge_if_due(struct tmt_status_table *table, struct tmt_error *err)
{
	if (!table->was_encoded || edit_count(table) < MERGE_FROM ||
	    tmt_status_table_has_tentative_edits(table))
		return 0;
	TMT_BUFFER(merged);
	add_merged(table, &merged);
	TMT_TRY(tmt_buffer_check(&merged, err));
	TMT_SWAP(table->records, merged);
	table->edits.len = table->kept_edits = 0;
	table->was_encoded = false;
	return 0;
}

static int add_edit(struct tmt_status_table *table, struct tmt_zt_record record, bool removes,
		    struct tmt_error *err)
{
	struct edit edit = { record, edit_count(table), removes };
	tmt_buffer_add(&table->edits, &edit, sizeof(edit));
	int rc = tmt_buffer_check(&table->edits, err);
	table->edits.failed = false;
	return rc;
}

static bool is_same(struct tmt_zt_record a, struct tmt_zt_record b)
{
	return memcmp(&a, &b, sizeof(a)) == 0;
}

int tmt_status_table_replace(struct tmt_status_table *table, struct tmt_zt_record before,
			     struct tmt_zt_record after, struct tmt_error *err)
{
	if (is_same(before, after))
		return 0;
	TMT_TRY(merge_if_due(table, err));
	TMT_TRY(add_edit(table, before, true, err));
	return add_edit(table, after, false, err);
}

/* New attributes count, since a tensor that leaves an overlay's base may have no record yet. */
static bool keeps_record(const struct tmt_change *change)
{
	return change->before && change->after &&
	       tmt_tensor_same_attributes(change->before, change->after) &&
	       is_same(tmt_zt_record_of(change->before), tmt_zt_record_of(change->after));
}

int tmt_status_table_apply(struct tmt_status_table *table,
			   const struct tmt_transaction *transaction, struct tmt_error *err)
{
	TMT_TRY(merge_if_due(table, err));
	/* All removals come first, since a tensor may take the name that its twin gives up. */
	TMT_FOR_ITEMS(struct tmt_change, change, &transaction->changes)
		if (change->before && !keeps_record(change))
			TMT_TRY(add_edit(table, tmt_zt_record_of(change->before), true, err));
	TMT_FOR_ITEMS(struct tmt_change, change, &transaction->changes)
		if (change->after && !keeps_record(change))
			TMT_TRY(add_edit(table, tmt_zt_record_of(change->after), false, err));
	tmt_model_times_advance(&table->times, transaction);
	return 0;
}

bool tmt_status_table_has_tentative_edits(const struct tmt_status_table *table)
{
	return edit_count(table) > table->kept_edits;
}

void tmt_status_table_keep(struct tmt_status_table *table)
{
	table->kept_edits = edit_count(table);
	table->kept_times = table->times;
}

void tmt_status_table_undo(struct tmt_status_table *table)
{
	table->edits.len = table->kept_edits * sizeof(struct edit);
	table->times = table->kept_times;
}

uint64_t tmt_status_table_size_bound(const struct tmt_status_table *table)
{
	return sizeof(TMT_ZT_STATUS_KEY) + TMT_CBOR_HEAD_MAX + TMT_ZT_STATUS_HEAD +
	       table->records.len + edit_count(table) * sizeof(struct tmt_zt_record);
}

void tmt_status_table_add_edits(const struct tmt_status_table *table, struct tmt_buffer *out)
{
	tmt_zt_status_add_head(out, 0, table->times, table->base_time);
	for (size_t i = table->kept_edits; i < edit_count(table); i++) {
		const struct edit *edit = &TMT_ITEMS(&table->edits, struct edit)[i];
		struct tmt_zt_status_edit stored = { edit->record, edit->removes };
		tmt_buffer_add(out, &stored, sizeof(stored));
	}
}

void tmt_status_table_encode(struct tmt_status_table *table, uint64_t seal, struct tmt_buffer *out)
{
	/* The length is known only afterwards, and its head must have the shortest form. */
	uint8_t head[TMT_CBOR_HEAD_MAX];
	size_t start = out->len;
	tmt_buffer_extend(out, sizeof(head));
	tmt_zt_status_add_head(out, seal, table->times, table->base_time);
	add_merged(table, out);
	if (out->failed)
		return;
	size_t len = out->len - start - sizeof(head);
	size_t head_len = tmt_cbor_encode_head(head, TMT_CBOR_BYTES, len);
	memcpy(out->bytes + start, head, head_len);
	memmove(out->bytes + start + head_len, out->bytes + start + sizeof(head), len);
	out->len = start + head_len + len;
	table->was_encoded = true;
}
