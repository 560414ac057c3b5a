#include "store/blob_list.h"

void tmt_blob_list_add(struct tmt_buffer *list, const struct tmt_tensor *tensor)
{
	for (size_t i = 0; i < tensor->part_count; i++) {
		struct tmt_blob blob = { tensor->parts[i].offset, tensor->parts[i].stored_size };
		if (!tensor->parts[i].shard && !tensor->parts[i].expression &&
		    !tensor->parts[i].origin && blob.length > 0)
			tmt_buffer_add(list, &blob, sizeof(blob));
	}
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
	for (size_t i = 0; i < TMT_ITEM_COUNT(list, struct tmt_blob); i++) {
		struct tmt_blob *last = kept ? &blobs[kept - 1] : NULL;
		if (last && blobs[i].offset - last->offset < last->length)
			last->length = tmt_max(last->length,
					       blobs[i].offset - last->offset + blobs[i].length);
		else
			blobs[kept++] = blobs[i];
	}
	list->len = kept * sizeof(*blobs);
}

uint64_t tmt_blob_list_dead_bytes(const struct tmt_buffer *list, uint64_t data_end,
				  uint64_t alignment)
{
	uint64_t live = alignment; /* the magic */
	for (size_t i = 0; i < TMT_ITEM_COUNT(list, struct tmt_blob); i++)
		live += tmt_round_up(TMT_ITEMS(list, struct tmt_blob)[i].length, alignment);
	data_end = tmt_round_up(data_end, alignment);
	return data_end - tmt_min(live, data_end);
}

uint64_t tmt_blob_list_alignment(const struct tmt_buffer *list, uint64_t least)
{
	for (size_t i = 0; i < TMT_ITEM_COUNT(list, struct tmt_blob); i++)
		if (TMT_ITEMS(list, struct tmt_blob)[i].offset % TMT_CANONICAL_ALIGNMENT)
			return least;
	return list->len > 0 ? TMT_CANONICAL_ALIGNMENT : least;
}
