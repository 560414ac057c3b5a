#include "model/live_attributes.h"

#include "base/cbor_tree.h"

/* The tree has an array for each key that was edited. That is empty if the key was removed, and
 * else has its place and its value. The place is 0 for that of the settled key, or counts the added
 * keys. */
struct edited {
	uint64_t place;
	struct tmt_span key, value;
};

static struct edited decode(struct tmt_span key, struct tmt_span array)
{
	struct edited edited = { .key = key };
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(array);
	struct tmt_span place;
	if (tmt_cbor_next(&cursor, &place) && tmt_cbor_uint(place, &edited.place))
		edited.value = tmt_span_after(array, (size_t)(cursor.next - array.bytes));
	return edited;
}

static struct edited look_up(const struct tmt_live_attributes *live, struct tmt_span key)
{
	struct tmt_span array =
		live->edits ? tmt_cbor_tree_get(live->edits, TMT_CBOR_PATH(key)) : TMT_NO_SPAN;
	return array.bytes ? decode(key, array) :
			     (struct edited){ 0, key,
					      tmt_attribute_index_get(&live->settled.index, key) };
}

int tmt_live_attributes_init(struct tmt_live_attributes *live, struct tmt_span map,
			     struct tmt_error *err)
{
	live->settled.map = map;
	return tmt_attribute_index_build(&live->settled.index, map, err);
}

void tmt_live_attributes_free(struct tmt_live_attributes *live)
{
	tmt_attribute_set_free(&live->settled);
	tmt_cbor_tree_free(TMT_TAKE(live->edits));
}

struct tmt_span tmt_live_attributes_get(const struct tmt_live_attributes *live, struct tmt_span key)
{
	return look_up(live, key).value;
}

static int compare_places(const void *left, const void *right)
{
	return tmt_order(((const struct edited *)left)->place,
			 ((const struct edited *)right)->place);
}

void tmt_live_attributes_add(const struct tmt_live_attributes *live, struct tmt_buffer *out)
{
	if (!live->edits || tmt_cbor_tree_count(live->edits, TMT_CBOR_ROOT) == 0) {
		tmt_buffer_add_span(out, live->settled.map);
		return;
	}
	TMT_CBOR_MAP(map);
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(live->settled.map);
	for (struct tmt_span key, value; tmt_attributes_next(&cursor, &key, &value);) {
		struct tmt_span array = tmt_cbor_tree_get(live->edits, TMT_CBOR_PATH(key));
		struct edited now =
			array.bytes ? decode(key, array) : (struct edited){ 0, key, value };
		if (now.value.bytes && now.place == 0)
			tmt_buffer_add_span(tmt_cbor_map_key(&map, key), now.value);
	}
	TMT_BUFFER(edits);
	TMT_BUFFER(added);
	tmt_cbor_tree_add(live->edits, TMT_CBOR_ROOT, &edits);
	cursor = tmt_cbor_enter(edits.failed ? TMT_NO_SPAN : tmt_buffer_span(&edits));
	for (struct tmt_span key, array; tmt_attributes_next(&cursor, &key, &array);) {
		struct edited now = decode(key, array);
		if (now.place > 0)
			tmt_buffer_add(&added, &now, sizeof(now));
	}
	tmt_buffer_sort(&added, sizeof(struct edited), compare_places);
	TMT_FOR_ITEMS(const struct edited, now, &added)
		tmt_buffer_add_span(tmt_cbor_map_key(&map, now->key), now->value);
	tmt_attributes_finish(&map, out);
	out->failed |= edits.failed || added.failed;
}

static void settle(struct tmt_live_attributes *live, struct tmt_attribute_set *set)
{
	TMT_SWAP(live->settled, *set);
	tmt_cbor_tree_free(TMT_TAKE(live->edits));
}

int tmt_live_attributes_map(struct tmt_live_attributes *live, struct tmt_span *out,
			    struct tmt_error *err)
{
	if (live->edits && tmt_cbor_tree_count(live->edits, TMT_CBOR_ROOT) > 0) {
		TMT_CLEANUP(tmt_attribute_set_free) struct tmt_attribute_set set = { 0 };
		tmt_live_attributes_add(live, &set.bytes);
		TMT_TRY(tmt_buffer_check(&set.bytes, err));
		set.map = tmt_buffer_span(&set.bytes);
		TMT_TRY(tmt_attribute_index_build(&set.index, set.map, err));
		settle(live, &set);
	}
	*out = live->settled.map;
	return 0;
}

int tmt_live_attributes_prepare(struct tmt_live_attributes *live,
				const struct tmt_transaction *transaction, struct tmt_error *err)
{
	if (!transaction->attributes.is_patch)
		return 0;
	if (!live->edits && !(live->edits = tmt_cbor_tree_new(TMT_SPAN("\xa0"))))
		return tmt_fail_memory(err);
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(transaction->attributes.map);
	for (struct tmt_span key, value; tmt_attribute_patch_next(&cursor, &key, &value);) {
		TMT_BUFFER(array);
		struct edited before = look_up(live, key);
		tmt_cbor_add_head(&array, TMT_CBOR_ARRAY, value.bytes ? 2 : 0);
		if (value.bytes)
			tmt_cbor_add_uint(&array,
					  before.value.bytes ? before.place : ++live->added);
		tmt_buffer_add_span(&array, value);
		TMT_TRY(tmt_buffer_check(&array, err));
		bool is_needed =
			value.bytes || tmt_attribute_index_get(&live->settled.index, key).bytes;
		TMT_TRY(tmt_cbor_tree_set(live->edits, TMT_CBOR_PATH(key),
					  is_needed ? tmt_buffer_span(&array) : TMT_NO_SPAN, err));
	}
	return 0;
}

void tmt_live_attributes_cancel(struct tmt_live_attributes *live)
{
	if (live->edits)
		tmt_cbor_tree_undo(live->edits);
}

void tmt_live_attributes_apply(struct tmt_live_attributes *live,
			       struct tmt_transaction *transaction)
{
	if (transaction->attributes.is_patch)
		tmt_cbor_tree_keep(live->edits);
	else if (transaction->attributes.map.bytes)
		settle(live, &transaction->attributes);
}
