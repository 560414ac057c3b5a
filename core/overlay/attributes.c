#include "overlay/attributes.h"

/* zTensor 2 allows 32 levels, and the record's maps "set" and "unset" lie at the third. */
enum { DEEPEST = 32, CHANGED_ATTRIBUTES = 3 };

bool tmt_overlay_suits_zt2(struct tmt_span item, unsigned depth)
{
	struct tmt_error ignored;
	return tmt_cbor_check(item,
			      (struct tmt_cbor_rules){ .deterministic = true,
						       .max_depth = DEEPEST - depth },
			      &ignored) == 0;
}

int tmt_overlay_add_map(struct tmt_buffer *out, struct tmt_span map, unsigned depth,
			struct tmt_error *err)
{
	TMT_BUFFER(normal);
	tmt_cbor_normalize(&normal, map, true);
	TMT_TRY(tmt_buffer_check(&normal, err));
	map = tmt_buffer_span(&normal);
	if (!tmt_overlay_suits_zt2(map, depth)) {
		if (tmt_cbor_check(map, (struct tmt_cbor_rules){ .max_depth = TMT_MAX_NESTING },
				   err) != 0)
			return tmt_fail_in(err, -EINVAL, "an overlay cannot hold the attributes");
		tmt_cbor_add_head(out, TMT_CBOR_BYTES, map.len);
	}
	tmt_buffer_add_span(out, map);
	return 0;
}

static int set_map(struct tmt_cbor_tree *tree, struct tmt_cbor_path path,
		   const struct tmt_buffer *map, struct tmt_error *err)
{
	TMT_BUFFER(stored);
	TMT_TRY(tmt_buffer_check(map, err));
	TMT_TRY(tmt_overlay_add_map(&stored, tmt_buffer_span(map), CHANGED_ATTRIBUTES, err));
	TMT_TRY(tmt_buffer_check(&stored, err));
	return tmt_cbor_tree_set(tree, path, tmt_buffer_span(&stored), err);
}

/* Stores the attributes of `these` that `those` lack or give another value. With `only_keys`, just
 * the ones that they lack, and with null for a value. */
static int set_difference(struct tmt_cbor_tree *tree, struct tmt_cbor_path path,
			  struct tmt_span these, struct tmt_span those, bool only_keys,
			  struct tmt_error *err)
{
	TMT_ATTRIBUTE_INDEX(ours);
	TMT_ATTRIBUTE_INDEX(theirs);
	TMT_CBOR_MAP(map);
	TMT_BUFFER(finished);
	TMT_TRY(tmt_attribute_index_build(&ours, these, err));
	TMT_TRY(tmt_attribute_index_build(&theirs, those, err));
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(these);
	for (struct tmt_span name, value; tmt_attributes_next(&cursor, &name, &value);) {
		struct tmt_span other = tmt_attribute_index_get(&theirs, name);
		value = tmt_attribute_index_get(&ours, name);
		if (only_keys && !other.bytes)
			tmt_buffer_add_byte(tmt_cbor_map_key(&map, name), TMT_CBOR_NULL);
		else if (!only_keys && !tmt_span_equal(value, other))
			tmt_buffer_add_span(tmt_cbor_map_key(&map, name), value);
	}
	tmt_cbor_map_finish(&map, &finished);
	return set_map(tree, path, &finished, err);
}

int tmt_overlay_set_attributes(struct tmt_overlay *overlay, struct tmt_span attributes,
			       struct tmt_error *err)
{
	struct tmt_cbor_tree *tree = tmt_manifest_tree(overlay->manifest);
	TMT_TRY(set_difference(tree, TMT_OVERLAY_PATH("set"), attributes, overlay->base_attributes,
			       false, err));
	return set_difference(tree, TMT_OVERLAY_PATH("unset"), overlay->base_attributes, attributes,
			      true, err);
}

/* Sets or removes the last key of `path` in "set" or "unset". */
static int set_pair(struct tmt_cbor_tree *tree, struct tmt_cbor_path path, struct tmt_span value,
		    struct tmt_error *err)
{
	struct tmt_cbor_path of_map = { path.keys, path.depth - 1 };
	if (tmt_cbor_kind(tmt_cbor_tree_get(tree, of_map)) != TMT_CBOR_BYTES &&
	    (!value.bytes || tmt_overlay_suits_zt2(value, CHANGED_ATTRIBUTES + 1)))
		return tmt_cbor_tree_set(tree, path, value, err);
	TMT_BUFFER(stored);
	TMT_BUFFER(updated);
	tmt_cbor_tree_add(tree, of_map, &stored);
	TMT_TRY(tmt_buffer_check(&stored, err));
	struct tmt_span map = stored.len > 0 ? tmt_buffer_span(&stored) : TMT_NO_SPAN;
	if (tmt_cbor_kind(map) == TMT_CBOR_BYTES)
		map = tmt_span_after(map, tmt_cbor_head(map.bytes).len);
	tmt_attributes_with(&updated, map, path.keys[of_map.depth], value);
	return set_map(tree, of_map, &updated, err);
}

int tmt_overlay_patch_attributes(struct tmt_overlay *overlay, struct tmt_span patch,
				 struct tmt_error *err)
{
	static const char null = (char)TMT_CBOR_NULL;
	struct tmt_cbor_tree *tree = tmt_manifest_tree(overlay->manifest);
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(patch);
	for (struct tmt_span key, value; tmt_attribute_patch_next(&cursor, &key, &value);) {
		struct tmt_span in_base = tmt_attributes_get(overlay->base_attributes, key);
		TMT_TRY(set_pair(tree, TMT_OVERLAY_PATH("set", key),
				 tmt_span_equal(value, in_base) ? TMT_NO_SPAN : value, err));
		TMT_TRY(set_pair(tree, TMT_OVERLAY_PATH("unset", key),
				 in_base.bytes && !value.bytes ? (struct tmt_span){ &null, 1 } :
								 TMT_NO_SPAN,
				 err));
	}
	return 0;
}
