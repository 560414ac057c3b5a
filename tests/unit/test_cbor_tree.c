/* Random edits of nested maps must agree with rewriting the whole item for each. */
#include "base/cbor_tree.h"
#include "fixture.h"
#include "model/attributes.h"
#include "suites.h"

#define START TMT_SPAN("\xa2\x61k\xa1\x61k\x01\x62kk\x02")

/* Adds `item` after an edit. */
static void rewrite(struct tmt_buffer *out, struct tmt_span item, struct tmt_cbor_path path,
		    struct tmt_span value)
{
	TMT_BUFFER(inner);
	struct tmt_span map = tmt_cbor_kind(item) == TMT_CBOR_MAP ? item : TMT_NO_SPAN;
	if (!map.bytes && !value.bytes) {
		tmt_buffer_add_span(out, item);
		return;
	}
	if (path.depth > 1) {
		rewrite(&inner, tmt_attributes_get(map, *path.keys),
			(struct tmt_cbor_path){ path.keys + 1, path.depth - 1 }, value);
		value = inner.len > 0 ? tmt_buffer_span(&inner) : TMT_NO_SPAN;
	}
	tmt_attributes_with(out, map, *path.keys, value);
}

static void edit_both(struct tmt_cbor_tree *tree, struct tmt_buffer *expected, uint64_t *seed)
{
	const struct tmt_span names[] = { TMT_SPAN("k"), TMT_SPAN("z"), TMT_SPAN("kk") };
	const struct tmt_span values[] = { TMT_NO_SPAN, TMT_SPAN("\x07"), TMT_SPAN("\xa0"), START };
	struct tmt_span keys[3], value = values[fixture_random(seed) % TMT_COUNT(values)];
	struct tmt_cbor_path path = { keys, 1 + fixture_random(seed) % TMT_COUNT(keys) };
	TMT_FOR_ARRAY(key, keys)
		*key = names[fixture_random(seed) % TMT_COUNT(names)];
	MUST(tmt_cbor_tree_set(tree, path, value, &err));
	TMT_BUFFER(next);
	rewrite(&next, tmt_buffer_span(expected), path, value);
	TMT_SWAP(*expected, next);
}

static void assert_is(const struct tmt_cbor_tree *tree, const struct tmt_buffer *expected)
{
	TMT_BUFFER(found);
	tmt_cbor_tree_add(tree, TMT_CBOR_ROOT, &found);
	ck_assert(tmt_span_equal(tmt_buffer_span(&found), tmt_buffer_span(expected)));
	ck_assert_uint_ge(tmt_cbor_tree_size_bound(tree), found.len);
	ck_assert_uint_le(tmt_cbor_tree_size_bound(tree), 12 * found.len);
}

START_TEST(edits_are_kept_undone_and_replayed)
{
	TMT_AUTO_CBOR_TREE struct tmt_cbor_tree *tree = tmt_cbor_tree_new(START);
	TMT_AUTO_CBOR_TREE struct tmt_cbor_tree *replica = tmt_cbor_tree_new(START);
	TMT_BUFFER(kept);
	tmt_buffer_add_span(&kept, START);
	for (uint64_t round = 0, seed = 1; round < 3000; round++) {
		TMT_BUFFER(expected);
		TMT_BUFFER(edits);
		tmt_buffer_add_span(&expected, tmt_buffer_span(&kept));
		for (uint64_t i = 0; i <= round % 6; i++)
			edit_both(tree, &expected, &seed);
		assert_is(tree, &expected);
		ck_assert(tmt_cbor_tree_differs(tree) ||
			  tmt_span_equal(tmt_buffer_span(&expected), tmt_buffer_span(&kept)));
		if (fixture_random(&seed) % 3 == 0) {
			tmt_cbor_tree_undo(tree);
		} else {
			tmt_cbor_tree_add_edits(tree, &edits);
			MUST(tmt_cbor_tree_apply_edits(replica, tmt_buffer_span(&edits), &err));
			tmt_cbor_tree_keep(replica);
			tmt_cbor_tree_keep(tree);
			TMT_SWAP(kept, expected);
		}
		assert_is(tree, &kept);
		assert_is(replica, &kept);
	}
}

START_TEST(a_large_map_is_encoded_after_each_edit)
{
	TMT_AUTO_CBOR_TREE struct tmt_cbor_tree *tree = tmt_cbor_tree_new(START);
	TMT_BUFFER(expected);
	tmt_buffer_add_span(&expected, START);
	for (uint64_t round = 0, seed = 2; round < 1500; round++) {
		TMT_BUFFER(name);
		TMT_BUFFER(next);
		tmt_buffer_printf(&name, "%0*d", (int)(round % 2 * 30),
				  (int)(fixture_random(&seed) % 80));
		struct tmt_span keys[] = { TMT_SPAN("k"), tmt_buffer_span(&name), TMT_SPAN("z") };
		struct tmt_cbor_path path = { keys, 2 + fixture_random(&seed) % 2 };
		struct tmt_span value = fixture_random(&seed) % 3 ? START : TMT_NO_SPAN;
		MUST(tmt_cbor_tree_set(tree, path, value, &err));
		rewrite(&next, tmt_buffer_span(&expected), path, value);
		assert_is(tree, &next);
		if (round % 5 == 0) {
			tmt_cbor_tree_undo(tree);
		} else {
			tmt_cbor_tree_keep(tree);
			TMT_SWAP(expected, next);
		}
	}
	ck_assert_uint_gt(tmt_cbor_tree_count(tree, TMT_CBOR_PATH(TMT_SPAN("k"))), 100);
}

void add_cbor_tree_tests(TCase *tests)
{
	tcase_add_test(tests, edits_are_kept_undone_and_replayed);
	tcase_add_test(tests, a_large_map_is_encoded_after_each_edit);
}
