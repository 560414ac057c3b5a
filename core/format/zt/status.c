#include "format/zt/status.h"

#include "format/zt/zt.h"

enum { AT_SEAL = 0, AT_CHANGED = 8, AT_RENAMED = 16, AT_REARRANGED = 24, AT_BASE_TIME = 32 };

/* A record's details. */
enum { AXIS_MASK = 0x7f, INHERITED = 0x80, RESERVED_SHIFT = 8 };

struct tmt_zt_record tmt_zt_record_of(const struct tmt_tensor *tensor)
{
	struct tmt_zt_record record;
	uint64_t reserved =
		tmt_tensor_is_file(tensor) && !tensor->parts->origin ? tensor->parts->reserved : 0;
	if (reserved > UINT64_MAX >> RESERVED_SHIFT)
		reserved = 0;
	tmt_store_le64(record.fingerprint, tmt_tensor_fingerprint(tensor));
	tmt_store_le64(record.mtime, (uint64_t)tensor->mtime);
	tmt_store_le64(record.details, reserved << RESERVED_SHIFT | tensor->inferred_axis |
					       (tensor->time_kind == TMT_TIME_OWN ? 0 : INHERITED));
	return record;
}

void tmt_zt_record_drop_reserved(struct tmt_zt_record *record)
{
	tmt_store_le64(record->details, tmt_load_le64(record->details) & (AXIS_MASK | INHERITED));
}

int tmt_zt_record_compare(const void *left, const void *right)
{
	return tmt_order(tmt_load_le64(left), tmt_load_le64(right));
}

const struct tmt_zt_record *tmt_zt_status_apply(const struct tmt_zt_status *status,
						struct tmt_tensor *tensor)
{
	struct tmt_zt_record key;
	if (status->records.len == 0)
		return NULL;
	tmt_store_le64(key.fingerprint, tmt_tensor_fingerprint(tensor));
	const struct tmt_zt_record *record =
		bsearch(&key, status->records.bytes, status->records.len / sizeof(key), sizeof(key),
			tmt_zt_record_compare);
	if (!record)
		return NULL;
	uint64_t details = tmt_load_le64(record->details), axis = details & AXIS_MASK;
	tensor->mtime = (int64_t)tmt_load_le64(record->mtime);
	tensor->time_kind = details & INHERITED ? TMT_TIME_INHERITED : TMT_TIME_OWN;
	tensor->inferred_axis = tmt_tensor_is_file(tensor) && axis <= tensor->rank ? axis : 0;
	return record;
}

uint64_t tmt_zt_status_seal(struct tmt_span objects, struct tmt_span attributes)
{
	return tmt_hash(objects.bytes ?: "", objects.len,
			tmt_hash(attributes.bytes ?: "", attributes.len, 0));
}

void tmt_zt_status_add_head(struct tmt_buffer *out, uint64_t seal, struct tmt_model_times times,
			    int64_t base_time)
{
	char head[TMT_ZT_STATUS_HEAD];
	tmt_store_le64(head + AT_SEAL, seal);
	tmt_store_le64(head + AT_CHANGED, (uint64_t)times.changed);
	tmt_store_le64(head + AT_RENAMED, (uint64_t)times.renamed);
	tmt_store_le64(head + AT_REARRANGED, (uint64_t)times.rearranged);
	tmt_store_le64(head + AT_BASE_TIME, (uint64_t)base_time);
	tmt_buffer_add(out, head, sizeof(head));
}

void tmt_zt_status_decode(struct tmt_zt_status *status, struct tmt_span value,
			  struct tmt_span objects, struct tmt_span attributes)
{
	if (tmt_cbor_kind(value) != TMT_CBOR_BYTES)
		return;
	struct tmt_span bytes = tmt_span_after(value, tmt_cbor_head(value.bytes).len);
	if (bytes.len < TMT_ZT_STATUS_HEAD ||
	    (bytes.len - TMT_ZT_STATUS_HEAD) % sizeof(struct tmt_zt_record))
		return;
	status->records = tmt_span_after(bytes, TMT_ZT_STATUS_HEAD);
	status->is_sealed =
		tmt_load_le64(bytes.bytes + AT_SEAL) == tmt_zt_status_seal(objects, attributes);
	if (!status->is_sealed)
		return;
	status->times.changed = (int64_t)tmt_load_le64(bytes.bytes + AT_CHANGED);
	status->times.renamed = (int64_t)tmt_load_le64(bytes.bytes + AT_RENAMED);
	status->times.rearranged = (int64_t)tmt_load_le64(bytes.bytes + AT_REARRANGED);
	status->base_time = (int64_t)tmt_load_le64(bytes.bytes + AT_BASE_TIME);
}

/* Whether the part could grow to `reserved` bytes without meeting a manifest. */
static bool can_reserve(const struct tmt_zt_file *file, const struct tmt_part *part,
			uint64_t reserved)
{
	uint64_t end = file->manifest_offset;
	if (file->has_journal)
		end = tmt_min(end, file->journal.data_end);
	return !part->shard && !part->fault.bytes && part->encoding == &tmt_encoding_raw &&
	       part->size > 0 && reserved >= part->size &&
	       reserved % file->version->alignment == 0 && tmt_within(part->offset, reserved, end);
}

static int compare_offsets(const void *left, const void *right)
{
	const struct tmt_part *a = *(struct tmt_part *const *)left,
			      *b = *(struct tmt_part *const *)right;
	return tmt_order(a->offset, b->offset);
}

/* Reserved room is written to, so it must share no byte with another blob or its room. */
static int drop_overlapping_room(struct tmt_model *model, struct tmt_error *err)
{
	TMT_BUFFER(list);
	TMT_FOR_TENSORS(tensor, model)
		TMT_FOR_PARTS(part, tensor)
			if (!part->shard && part->stored_size > 0 &&
			    tmt_within(part->offset, part->stored_size, model->zt->size))
				tmt_buffer_add(&list, &part, sizeof(struct tmt_part *));
	TMT_TRY(tmt_buffer_check(&list, err));
	tmt_buffer_sort(&list, sizeof(struct tmt_part *), compare_offsets);
	struct tmt_part **parts = TMT_ITEMS(&list, struct tmt_part *);
	size_t count = TMT_ITEM_COUNT(&list, struct tmt_part *);
	uint64_t used = 0;
	for (size_t i = 0; i < count; i++) {
		struct tmt_part *part = parts[i];
		if (part->offset < used ||
		    (i + 1 < count && parts[i + 1]->offset - part->offset < part->reserved))
			part->reserved = 0;
		used = tmt_max(used, part->offset + part->stored_size);
	}
	return 0;
}

int tmt_zt_status_apply_all(struct tmt_model *model, struct tmt_error *err)
{
	struct tmt_zt_file *file = model->zt;
	bool has_room = false;
	TMT_FOR_TENSORS(tensor, model) {
		tensor->mtime = file->mtime;
		tensor->time_kind = TMT_TIME_INHERITED;
		const struct tmt_zt_record *record = tmt_zt_status_apply(&file->status, tensor);
		if (!record || !file->status.is_sealed || !tmt_tensor_is_file(tensor))
			continue;
		uint64_t reserved = tmt_load_le64(record->details) >> RESERVED_SHIFT;
		if (can_reserve(file, tensor->parts, reserved)) {
			tensor->parts->reserved = reserved;
			has_room = true;
		}
	}
	return has_room ? drop_overlapping_room(model, err) : 0;
}
