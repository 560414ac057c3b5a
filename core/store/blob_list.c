#include "store/blob_list.h"

#include "model/delta.h"
#include "model/expression/patched.h"

static void add_part(struct tmt_buffer *list, const struct tmt_part *part)
{
	for (; tmt_part_is_patched(part); part = tmt_patched_beneath(part))
		add_part(list, tmt_patched_blob(part));
	struct tmt_blob blob = { part->offset, part->stored_size };
	if (part->shard || part->expression || part->origin || blob.length == 0)
		return;
	tmt_buffer_add(list, &blob, sizeof(blob));
	for (size_t i = 0; i < tmt_part_base_count(part); i++) {
		struct tmt_part base = tmt_part_base(part, i);
		blob = (struct tmt_blob){ base.offset, base.stored_size };
		tmt_buffer_add(list, &blob, sizeof(blob));
	}
}

void tmt_blob_list_add(struct tmt_buffer *list, const struct tmt_tensor *tensor)
{
	TMT_FOR_PARTS(part, tensor)
		add_part(list, part);
}

static int compare_offsets(const void *left, const void *right)
{
	return tmt_order(((const struct tmt_blob *)left)->offset,
			 ((const struct tmt_blob *)right)->offset);
}

void tmt_blob_list_merge(struct tmt_buffer *list)
{
	tmt_buffer_sort(list, sizeof(struct tmt_blob), compare_offsets);
	struct tmt_blob *blobs = TMT_ITEMS(list, struct tmt_blob);
	size_t kept = 0;
	TMT_FOR_ITEMS(struct tmt_blob, blob, list) {
		struct tmt_blob *last = kept ? &blobs[kept - 1] : NULL;
		if (last && blob->offset - last->offset < last->length)
			last->length =
				tmt_max(last->length, blob->offset - last->offset + blob->length);
		else
			blobs[kept++] = *blob;
	}
	list->len = kept * sizeof(*blobs);
}

uint64_t tmt_blob_list_dead_bytes(const struct tmt_buffer *list, uint64_t data_end,
				  uint64_t alignment)
{
	uint64_t live = alignment; /* the magic */
	TMT_FOR_ITEMS(struct tmt_blob, blob, list)
		live += tmt_round_up(blob->length, alignment);
	data_end = tmt_round_up(data_end, alignment);
	return data_end - tmt_min(live, data_end);
}

uint64_t tmt_blob_list_alignment(const struct tmt_buffer *list, uint64_t least)
{
	TMT_FOR_ITEMS(struct tmt_blob, blob, list)
		if (blob->offset % TMT_CANONICAL_ALIGNMENT)
			return least;
	return list->len > 0 ? TMT_CANONICAL_ALIGNMENT : least;
}
