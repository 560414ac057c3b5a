#include "base/cbor_pair_list.h"

void tmt_cbor_pair_list_free(struct tmt_cbor_pair_list *list)
{
	tmt_buffer_free(&list->bytes);
	tmt_buffer_free(&list->starts);
}

struct tmt_buffer *tmt_cbor_pair_list_append(struct tmt_cbor_pair_list *list)
{
	tmt_buffer_add(&list->starts, &list->bytes.len, sizeof(size_t));
	return &list->bytes;
}

static size_t count_of(const struct tmt_cbor_pair_list *list)
{
	return TMT_ITEM_COUNT(&list->starts, size_t);
}

static size_t start_of(const struct tmt_cbor_pair_list *list, size_t index)
{
	return index < count_of(list) ? TMT_ITEMS(&list->starts, size_t)[index] : list->bytes.len;
}

static int compare_at(const struct tmt_cbor_pair_list *list, size_t index, struct tmt_span key)
{
	return tmt_span_compare(tmt_cbor_item(list->bytes.bytes + start_of(list, index)), key);
}

/* Puts `with` in the place of `len` bytes. */
static void splice(struct tmt_buffer *buffer, size_t at, size_t len, struct tmt_span with)
{
	size_t behind = buffer->len - at - len;
	if (!tmt_buffer_extend(buffer, with.len - tmt_min(len, with.len)))
		return;
	memmove(buffer->bytes + at + with.len, buffer->bytes + at + len, behind);
	memcpy(buffer->bytes + at, with.bytes, with.len);
	buffer->len = at + with.len + behind;
}

void tmt_cbor_pair_list_replace(struct tmt_cbor_pair_list *list, struct tmt_span key,
				struct tmt_span pair)
{
	if (tmt_cbor_pair_list_has_failed(list))
		return;
	size_t low = 0;
	for (size_t high = count_of(list); low < high;) {
		size_t middle = low + (high - low) / 2;
		if (compare_at(list, middle, key) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	size_t old_count = low < count_of(list) && compare_at(list, low, key) == 0;
	size_t start = start_of(list, low), old_len = start_of(list, low + old_count) - start;
	size_t *starts = TMT_ITEMS(&list->starts, size_t);
	for (size_t i = low + old_count, count = count_of(list); i < count; i++)
		starts[i] += pair.len - old_len;
	splice(&list->bytes, start, old_len, pair);
	splice(&list->starts, low * sizeof(start), old_count * sizeof(start),
	       (struct tmt_span){ (const char *)&start, pair.len > 0 ? sizeof(start) : 0 });
}
