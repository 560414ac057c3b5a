#include "base/cbor_tree.h"

#include "base/cbor_pair_list.h"

#include <search.h>

#define EMPTY_MAP TMT_SPAN("\xa0")

/* Walking a map's pairs takes much longer than copying their bytes. So a map of middling size,
 * which may be encoded after every edit, keeps its last encoding and mends that. */
enum { LEAST_CACHED = 64, MOST_CACHED = 5000, MOST_STALE_BYTES = 4096 };

struct value {
	struct tmt_span item; /* absent while the pair is removed */
	char *owned;	      /* the item's memory, unless it is borrowed */
	struct map *map;      /* if it is open; `item` is then only what its pairs borrow from */
};

struct pair {
	struct map *in;	     /* NULL for the root */
	struct tmt_span key; /* the content of a text, else the whole item */
	enum tmt_cbor_kind key_kind;
	uint32_t last_edit; /* 1 plus its place among the tentative edits, or 0 */
	struct value value;
};

struct map {
	struct pair *owner;
	void *pairs; /* for tsearch(), in the order of deterministic CBOR */
	size_t count;
	uint64_t size_bound; /* of the pairs */
	bool was_encoded;
	struct tmt_cbor_pair_list cached; /* empty unless it is in use */
	struct tmt_buffer stale_keys;	  /* text items: the pairs that have changed since */
};

struct edit {
	struct pair *pair;
	struct value before;
	bool is_first; /* of this pair */
};

struct tmt_cbor_tree {
	struct pair root;
	struct tmt_buffer edits;
};

static int compare_pairs(const void *left, const void *right)
{
	const struct pair *a = left, *b = right;
	if (a->key_kind != b->key_kind)
		return tmt_order(a->key_kind, b->key_kind);
	if (a->key_kind == TMT_CBOR_TEXT && a->key.len != b->key.len)
		return tmt_order(a->key.len, b->key.len);
	return tmt_span_compare(a->key, b->key);
}

static struct pair *find(const struct map *map, struct tmt_span key)
{
	struct pair wanted = { .key = key, .key_kind = TMT_CBOR_TEXT };
	struct pair **found = tfind(&wanted, &map->pairs, compare_pairs);
	return found ? *found : NULL;
}

/* NULL without memory. */
static struct pair *find_or_insert(struct map *map, struct tmt_span key, enum tmt_cbor_kind kind)
{
	TMT_AUTOFREE struct pair *pair = malloc(sizeof(*pair) + key.len);
	if (!pair)
		return NULL;
	*pair = (struct pair){ .in = map,
			       .key = { memcpy(pair + 1, key.bytes, key.len), key.len },
			       .key_kind = kind };
	struct pair **found = tsearch(pair, &map->pairs, compare_pairs);
	if (!found)
		return NULL;
	return *found == pair ? TMT_TAKE(pair) : *found;
}

static void free_pair(void *pair);

static void drop_cache(struct map *map)
{
	tmt_cbor_pair_list_free(&map->cached);
	tmt_buffer_free(&map->stale_keys);
}

static void note_stale(const struct pair *pair)
{
	struct map *map = pair->in;
	if (map->cached.bytes.len == 0)
		return;
	tmt_cbor_add_text(&map->stale_keys, pair->key);
	if (map->stale_keys.failed || map->stale_keys.len > MOST_STALE_BYTES)
		drop_cache(map);
}

static void free_value(struct value value)
{
	if (value.map) {
		tdestroy(value.map->pairs, free_pair);
		drop_cache(value.map);
	}
	free(value.map);
	free(value.owned);
}

static void free_pair(void *pair)
{
	free_value(((struct pair *)pair)->value);
	free(pair);
}

static uint64_t size_bound(const struct pair *pair)
{
	const struct value *value = &pair->value;
	if (!value->item.bytes)
		return 0;
	return (pair->key.len <= UINT8_MAX ? 2 : TMT_CBOR_HEAD_MAX) + pair->key.len +
	       (value->map ? TMT_CBOR_HEAD_MAX + value->map->size_bound : value->item.len);
}

static void set_value(struct pair *pair, struct value value)
{
	uint64_t before = size_bound(pair);
	if (pair->in)
		pair->in->count += (size_t)(!pair->value.item.bytes - !value.item.bytes);
	pair->value = value;
	uint64_t growth = size_bound(pair) - before;
	for (; pair && pair->in; pair = pair->in->owner) {
		pair->in->size_bound += growth;
		note_stale(pair);
	}
}

static bool is_map(const struct pair *pair)
{
	return pair && tmt_cbor_kind(pair->value.item) == TMT_CBOR_MAP;
}

static int open_map(struct pair *owner, struct tmt_error *err)
{
	if (owner->value.map)
		return 0;
	struct map *map = calloc(1, sizeof(*map));
	if (!map)
		return tmt_fail_memory(err);
	TMT_FOR_CBOR_PAIRS(key, item, owner->value.item) {
		struct tmt_span text;
		struct pair *pair = find_or_insert(map, tmt_cbor_text(key, &text) ? text : key,
						   tmt_min(tmt_cbor_kind(key), TMT_CBOR_SIMPLE));
		if (!pair) {
			free_value((struct value){ .map = map });
			return tmt_fail_memory(err);
		}
		set_value(pair, (struct value){ .item = item });
	}
	map->owner = owner;
	set_value(owner, (struct value){ owner->value.item, owner->value.owned, map });
	return 0;
}

struct tmt_cbor_tree *tmt_cbor_tree_new(struct tmt_span map)
{
	struct tmt_error ignored;
	TMT_AUTOFREE struct tmt_cbor_tree *tree = calloc(1, sizeof(*tree));
	if (!tree)
		return NULL;
	tree->root.value.item = map;
	return open_map(&tree->root, &ignored) == 0 ? TMT_TAKE(tree) : NULL;
}

void tmt_cbor_tree_free(struct tmt_cbor_tree *tree)
{
	if (!tree)
		return;
	tmt_cbor_tree_undo(tree);
	free_value(tree->root.value);
	tmt_buffer_free(&tree->edits);
	free(tree);
}

int tmt_cbor_tree_open(struct tmt_cbor_tree *tree, struct tmt_cbor_path path, struct tmt_error *err)
{
	struct pair *pair = &tree->root;
	TMT_FOR_EACH(key, path.keys, path.depth) {
		pair = find(pair->value.map, *key);
		if (!is_map(pair))
			return 0;
		TMT_TRY(open_map(pair, err));
	}
	return 0;
}

static struct value step_into(struct value from, struct tmt_span key)
{
	struct value found = { 0 };
	if (from.map) {
		const struct pair *pair = find(from.map, key);
		return pair ? pair->value : found;
	}
	struct tmt_span text;
	if (tmt_cbor_kind(from.item) == TMT_CBOR_MAP)
		TMT_FOR_CBOR_PAIRS(name, item, from.item)
			if (tmt_cbor_text(name, &text) && tmt_span_equal(text, key))
				found.item = item;
	return found;
}

static struct value value_at(const struct tmt_cbor_tree *tree, struct tmt_cbor_path path)
{
	struct value value = tree->root.value;
	TMT_FOR_EACH(key, path.keys, path.depth)
		value = step_into(value, *key);
	return value;
}

struct tmt_span tmt_cbor_tree_get(const struct tmt_cbor_tree *tree, struct tmt_cbor_path path)
{
	struct value value = value_at(tree, path);
	return value.map ? EMPTY_MAP : value.item;
}

size_t tmt_cbor_tree_count(const struct tmt_cbor_tree *tree, struct tmt_cbor_path path)
{
	struct value value = value_at(tree, path);
	return value.map ? value.map->count : tmt_cbor_count(value.item);
}

/* NULL unless twalk_r() is at the turn of a pair that is there. */
static const struct pair *visited(const void *node, VISIT visit)
{
	const struct pair *pair = *(struct pair *const *)node;
	return (visit == postorder || visit == leaf) && pair->value.item.bytes ? pair : NULL;
}

static void add_value(const struct value *value, struct tmt_buffer *out);

static void add_pair(const void *node, VISIT visit, void *out)
{
	const struct pair *pair = visited(node, visit);
	if (!pair)
		return;
	if (pair->key_kind == TMT_CBOR_TEXT)
		tmt_cbor_add_text(out, pair->key);
	else
		tmt_buffer_add_span(out, pair->key);
	add_value(&pair->value, out);
}

static void add_to_cache(const void *node, VISIT visit, void *cached)
{
	if (visited(node, visit))
		add_pair(node, visit, tmt_cbor_pair_list_append(cached));
}

static void update_cache(struct map *map)
{
	if (map->cached.bytes.len == 0)
		twalk_r(map->pairs, add_to_cache, &map->cached);
	for (struct tmt_span keys = tmt_buffer_span(&map->stale_keys), key; keys.len > 0;) {
		TMT_BUFFER(encoded);
		struct tmt_span item = tmt_cbor_item(keys.bytes);
		tmt_cbor_text(item, &key);
		const struct pair *pair = find(map, key);
		if (pair)
			add_pair(&pair, leaf, &encoded);
		map->cached.bytes.failed |= encoded.failed;
		tmt_cbor_pair_list_replace(&map->cached, item, tmt_buffer_span(&encoded));
		keys = tmt_span_after(keys, item.len);
	}
	map->stale_keys.len = 0;
}

static void add_pairs(struct map *map, struct tmt_buffer *out)
{
	bool caches = map->count >= LEAST_CACHED && map->count <= MOST_CACHED && map->was_encoded;
	map->was_encoded = true;
	if (caches)
		update_cache(map);
	if (caches && !tmt_cbor_pair_list_has_failed(&map->cached)) {
		tmt_buffer_add_span(out, tmt_buffer_span(&map->cached.bytes));
		return;
	}
	drop_cache(map);
	twalk_r(map->pairs, add_pair, out);
}

static void add_value(const struct value *value, struct tmt_buffer *out)
{
	if (value->map) {
		tmt_cbor_add_head(out, TMT_CBOR_MAP, value->map->count);
		add_pairs(value->map, out);
	} else {
		tmt_buffer_add_span(out, value->item);
	}
}

void tmt_cbor_tree_add(const struct tmt_cbor_tree *tree, struct tmt_cbor_path path,
		       struct tmt_buffer *out)
{
	struct value value = value_at(tree, path);
	add_value(&value, out);
}

static void add_to_outline(const void *node, VISIT visit, void *context)
{
	struct tmt_cbor_map *map = context;
	const struct pair *pair = visited(node, visit);
	if (pair && pair->key_kind == TMT_CBOR_TEXT) {
		tmt_buffer_add_byte(tmt_cbor_map_key(map, pair->key), TMT_CBOR_NULL);
	} else if (pair) {
		add_pair(node, visit, &map->pairs);
		map->count++;
	}
}

void tmt_cbor_tree_add_outline(const struct tmt_cbor_tree *tree, struct tmt_cbor_map *map)
{
	twalk_r(tree->root.value.map->pairs, add_to_outline, map);
}

uint64_t tmt_cbor_tree_size_bound(const struct tmt_cbor_tree *tree)
{
	return size_bound(&tree->root);
}

static size_t edit_count(const struct tmt_cbor_tree *tree)
{
	return TMT_ITEM_COUNT(&tree->edits, struct edit);
}

/* Returns the pair, or NULL without memory. */
static struct pair *edit(struct tmt_cbor_tree *tree, struct map *map, struct tmt_span key,
			 struct tmt_span item)
{
	TMT_AUTOFREE char *copy = item.bytes ? malloc(item.len) : NULL;
	struct edit *edit = tmt_buffer_extend(&tree->edits, sizeof(*edit));
	tree->edits.failed = false;
	if (!edit)
		return NULL;
	struct pair *pair = copy || !item.bytes ? find_or_insert(map, key, TMT_CBOR_TEXT) : NULL;
	if (!pair) {
		tree->edits.len -= sizeof(*edit);
		return NULL;
	}
	*edit = (struct edit){ pair, pair->value, pair->last_edit == 0 };
	pair->last_edit = (uint32_t)edit_count(tree);
	if (copy)
		item.bytes = memcpy(copy, item.bytes, item.len);
	set_value(pair, (struct value){ item, TMT_TAKE(copy), NULL });
	return pair;
}

int tmt_cbor_tree_set(struct tmt_cbor_tree *tree, struct tmt_cbor_path path, struct tmt_span value,
		      struct tmt_error *err)
{
	assert(path.depth > 0 && path.depth <= TMT_CBOR_MAX_PATH);
	struct map *map = tree->root.value.map;
	TMT_FOR_EACH(key, path.keys, path.depth - 1) {
		struct pair *pair = find(map, *key);
		if (!is_map(pair) && !value.bytes)
			return 0;
		if (!is_map(pair) && !(pair = edit(tree, map, *key, EMPTY_MAP)))
			return tmt_fail_memory(err);
		TMT_TRY(open_map(pair, err));
		map = pair->value.map;
	}
	struct tmt_span key = path.keys[path.depth - 1];
	if (!value.bytes && !find(map, key))
		return 0;
	return edit(tree, map, key, value) ? 0 : tmt_fail_memory(err);
}

static void end_edits_of(struct pair *pair)
{
	pair->last_edit = 0;
	if (!pair->value.item.bytes) {
		tdelete(pair, &pair->in->pairs, compare_pairs);
		free(pair);
	}
}

static bool is_last(const struct tmt_cbor_tree *tree, const struct edit *edit)
{
	return edit->pair->last_edit == edit - TMT_ITEMS(&tree->edits, struct edit) + 1;
}

/* Both go in an order in which a pair is done with before the map that holds it is freed. */
void tmt_cbor_tree_keep(struct tmt_cbor_tree *tree)
{
	TMT_FOR_ITEMS(struct edit, edit, &tree->edits) {
		free_value(edit->before);
		if (is_last(tree, edit))
			end_edits_of(edit->pair);
	}
	tree->edits.len = 0;
}

void tmt_cbor_tree_undo(struct tmt_cbor_tree *tree)
{
	for (size_t i = edit_count(tree); i-- > 0;) {
		struct edit *edit = &TMT_ITEMS(&tree->edits, struct edit)[i];
		struct value tentative = edit->pair->value;
		set_value(edit->pair, edit->before);
		free_value(tentative);
		if (edit->is_first)
			end_edits_of(edit->pair);
	}
	tree->edits.len = 0;
}

bool tmt_cbor_tree_differs(const struct tmt_cbor_tree *tree)
{
	TMT_FOR_ITEMS(const struct edit, edit, &tree->edits)
		if (edit->is_first && (edit->before.map ||
				       !tmt_span_equal(edit->before.item, edit->pair->value.item)))
			return true;
	return false;
}

static void add_path(const struct pair *pair, size_t below, struct tmt_buffer *out)
{
	if (!pair->in) {
		tmt_cbor_add_head(out, TMT_CBOR_ARRAY, below);
		return;
	}
	add_path(pair->in->owner, below + 1, out);
	tmt_cbor_add_text(out, pair->key);
}

/* A pair's last edit makes its earlier ones pointless, and left the item that the pair has now. */
void tmt_cbor_tree_add_edits(const struct tmt_cbor_tree *tree, struct tmt_buffer *out)
{
	size_t count = 0;
	TMT_FOR_ITEMS(const struct edit, edit, &tree->edits)
		count += is_last(tree, edit);
	tmt_cbor_add_head(out, TMT_CBOR_ARRAY, count);
	TMT_FOR_ITEMS(const struct edit, edit, &tree->edits) {
		if (!is_last(tree, edit))
			continue;
		tmt_cbor_add_head(out, TMT_CBOR_ARRAY, edit->pair->value.item.bytes ? 2 : 1);
		add_path(edit->pair, 0, out);
		tmt_buffer_add_span(out, edit->pair->value.item);
	}
}

static int apply_edit(struct tmt_cbor_tree *tree, struct tmt_span edit, struct tmt_error *err)
{
	struct tmt_span keys[TMT_CBOR_MAX_PATH], list, value;
	struct tmt_cbor_path path = { keys, 0 };
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(edit);
	if (tmt_cbor_kind(edit) != TMT_CBOR_ARRAY || tmt_cbor_count(edit) > 2 ||
	    !tmt_cbor_next(&cursor, &list) || tmt_cbor_kind(list) != TMT_CBOR_ARRAY ||
	    tmt_cbor_count(list) == 0)
		return tmt_malformed(err, "an edit is not a path and a value");
	TMT_FOR_CBOR_ITEMS(key, list)
		if (path.depth == TMT_CBOR_MAX_PATH || !tmt_cbor_text(key, &keys[path.depth++]))
			return tmt_malformed(err, "the path of an edit is too long, or not text");
	return tmt_cbor_tree_set(tree, path, tmt_cbor_next(&cursor, &value) ? value : TMT_NO_SPAN,
				 err);
}

int tmt_cbor_tree_apply_edits(struct tmt_cbor_tree *tree, struct tmt_span edits,
			      struct tmt_error *err)
{
	if (tmt_cbor_kind(edits) != TMT_CBOR_ARRAY)
		return tmt_malformed(err, "the edits are not a list");
	TMT_FOR_CBOR_ITEMS(edit, edits)
		TMT_TRY(apply_edit(tree, edit, err));
	return 0;
}
