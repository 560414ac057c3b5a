/* A sorted index of attributes, and the operations that need one to look up every key. */
#include "model/attributes.h"

struct pair {
	struct tmt_span key, value;
};

void tmt_attribute_index_free(struct tmt_attribute_index *index)
{
	tmt_buffer_free(&index->pairs);
}

/* The last of equal keys comes first. */
static int compare_pairs(const void *left, const void *right)
{
	const struct pair *a = left, *b = right;
	return tmt_span_compare(a->key, b->key) ?:
		       tmt_order((uintptr_t)b->key.bytes, (uintptr_t)a->key.bytes);
}

int tmt_attribute_index_build(struct tmt_attribute_index *index, struct tmt_span attributes,
			      struct tmt_error *err)
{
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(attributes);
	for (struct pair pair; tmt_attributes_next(&cursor, &pair.key, &pair.value);)
		tmt_buffer_add(&index->pairs, &pair, sizeof(pair));
	tmt_buffer_sort(&index->pairs, sizeof(struct pair), compare_pairs);
	return tmt_buffer_check(&index->pairs, err);
}

struct tmt_span tmt_attribute_index_get(const struct tmt_attribute_index *index,
					struct tmt_span key)
{
	const struct pair *pairs = TMT_ITEMS(&index->pairs, struct pair);
	size_t low = 0, count = TMT_ITEM_COUNT(&index->pairs, struct pair);
	for (size_t high = count; low < high;) {
		size_t middle = low + (high - low) / 2;
		if (tmt_span_compare(pairs[middle].key, key) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low < count && tmt_span_equal(pairs[low].key, key) ? pairs[low].value : TMT_NO_SPAN;
}

void tmt_attributes_finish(const struct tmt_cbor_map *map, struct tmt_buffer *out)
{
	tmt_cbor_add_head(out, TMT_CBOR_MAP, map->count);
	tmt_buffer_add_span(out, tmt_buffer_span(&map->pairs));
	out->failed |= map->pairs.failed;
}

void tmt_attributes_patch(struct tmt_buffer *out, struct tmt_span base, struct tmt_span set,
			  struct tmt_span removed)
{
	TMT_ATTRIBUTE_INDEX(old);
	TMT_ATTRIBUTE_INDEX(new);
	TMT_ATTRIBUTE_INDEX(gone);
	TMT_CBOR_MAP(map);
	struct tmt_error ignored;
	out->failed |= tmt_attribute_index_build(&old, base, &ignored) < 0 ||
		       tmt_attribute_index_build(&new, set, &ignored) < 0 ||
		       tmt_attribute_index_build(&gone, removed, &ignored) < 0;
	struct tmt_span key, value;
	for (struct tmt_cbor_cursor cursor = tmt_cbor_enter(base);
	     tmt_attributes_next(&cursor, &key, &value);) {
		struct tmt_span changed = tmt_attribute_index_get(&new, key);
		if (!tmt_attribute_index_get(&gone, key).bytes)
			tmt_buffer_add_span(tmt_cbor_map_key(&map, key),
					    changed.bytes ? changed : value);
	}
	for (struct tmt_cbor_cursor cursor = tmt_cbor_enter(set);
	     tmt_attributes_next(&cursor, &key, &value);)
		if (!tmt_attribute_index_get(&old, key).bytes)
			tmt_buffer_add_span(tmt_cbor_map_key(&map, key), value);
	tmt_attributes_finish(&map, out);
}
