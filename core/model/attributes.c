#include "model/attributes.h"

#include "base/json.h"
#include "model/name.h"

#include <ctype.h>
#include <math.h>

/* zTensor 2 nests 32 deep, of which a tensor's attribute has used 4. */
enum { MAX_VALUE_DEPTH = 28 };

bool tmt_attributes_next(struct tmt_cbor_cursor *cursor, struct tmt_span *key,
			 struct tmt_span *value)
{
	struct tmt_span item;
	return tmt_cbor_next_pair(cursor, &item, value) && tmt_cbor_text(item, key);
}

struct tmt_span tmt_attributes_get(struct tmt_span attributes, struct tmt_span key)
{
	struct tmt_span found = TMT_NO_SPAN;
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(attributes);
	for (struct tmt_span name, value; tmt_attributes_next(&cursor, &name, &value);)
		if (tmt_span_equal(name, key))
			found = value;
	return found;
}

void tmt_attributes_with(struct tmt_buffer *out, struct tmt_span attributes, struct tmt_span key,
			 struct tmt_span value)
{
	TMT_CBOR_MAP(map);
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(attributes);
	for (struct tmt_span name, old; tmt_attributes_next(&cursor, &name, &old);)
		if (!tmt_span_equal(name, key))
			tmt_buffer_add_span(tmt_cbor_map_key(&map, name), old);
	if (value.bytes)
		tmt_buffer_add_span(tmt_cbor_map_key(&map, key), value);
	tmt_cbor_map_finish(&map, out);
}

int tmt_attributes_update(struct tmt_span *attributes, struct tmt_buffer *storage, const char *key,
			  const struct tmt_buffer *value, struct tmt_error *err)
{
	TMT_BUFFER(updated);
	if (value)
		TMT_TRY(tmt_buffer_check(value, err));
	tmt_attributes_with(&updated, *attributes, tmt_span_of(key),
			    value ? tmt_buffer_span(value) : TMT_NO_SPAN);
	TMT_TRY(tmt_buffer_check(&updated, err));
	TMT_SWAP(*storage, updated);
	*attributes = tmt_buffer_span(storage);
	return 0;
}

void tmt_attribute_show(struct tmt_buffer *out, struct tmt_span value)
{
	struct tmt_span text;
	if (tmt_cbor_text(value, &text))
		tmt_buffer_add_span(out, text);
	else
		tmt_json_add_cbor(out, value);
}

bool tmt_attribute_unhex(struct tmt_buffer *out, struct tmt_span item)
{
	struct tmt_span hex;
	if (!tmt_cbor_text(item, &hex) || hex.len % 2)
		return false;
	for (size_t i = 0; i < hex.len; i += 2) {
		char pair[] = { hex.bytes[i], hex.bytes[i + 1], '\0' };
		if (!isxdigit((unsigned char)pair[0]) || !isxdigit((unsigned char)pair[1]))
			return false;
		tmt_buffer_add_byte(out, (unsigned)strtoul(pair, NULL, 16));
	}
	return true;
}

static bool is_integer(enum tmt_cbor_kind kind)
{
	return kind == TMT_CBOR_UINT || kind == TMT_CBOR_NEGATIVE;
}

static bool add_float(struct tmt_buffer *out, struct tmt_span item)
{
	if (is_integer(tmt_cbor_kind(item)) || tmt_cbor_kind(item) == TMT_CBOR_FLOAT)
		tmt_cbor_add_float(out, tmt_cbor_number(item));
	else if (tmt_cbor_text_is(item, "NaN"))
		tmt_cbor_add_float(out, NAN);
	else if (tmt_cbor_text_is(item, "Infinity"))
		tmt_cbor_add_float(out, INFINITY);
	else if (tmt_cbor_text_is(item, "-Infinity"))
		tmt_cbor_add_float(out, -INFINITY);
	else
		return false;
	return true;
}

static bool add_as_kind(struct tmt_buffer *out, struct tmt_span item, enum tmt_cbor_kind kind)
{
	if (kind == TMT_CBOR_BYTES) {
		tmt_cbor_add_head(out, TMT_CBOR_BYTES, tmt_cbor_head(item.bytes).argument / 2);
		return tmt_attribute_unhex(out, item);
	}
	if (kind == TMT_CBOR_FLOAT)
		return add_float(out, item);
	bool takes_anything = kind == TMT_CBOR_SIMPLE || kind == TMT_CBOR_TAG;
	enum tmt_cbor_kind given = tmt_cbor_kind(item);
	if (given != kind && !takes_anything && !(is_integer(given) && is_integer(kind)))
		return false;
	tmt_cbor_normalize(out, item, true);
	return true;
}

static const char *const kind_words[TMT_CBOR_ABSENT] = {
	[TMT_CBOR_UINT] = "an integer",
	[TMT_CBOR_NEGATIVE] = "an integer",
	[TMT_CBOR_ARRAY] = "a JSON array",
	[TMT_CBOR_MAP] = "a JSON object",
	[TMT_CBOR_BOOL] = "true or false",
	[TMT_CBOR_FLOAT] = "a number",
	[TMT_CBOR_BYTES] = "hex digits in quotes",
};

int tmt_attribute_parse(struct tmt_buffer *out, struct tmt_span text, struct tmt_span previous,
			struct tmt_error *err)
{
	enum tmt_cbor_kind kind = tmt_cbor_kind(previous);
	if (!tmt_utf8_valid(text))
		return tmt_fail(err, EINVAL, "the value is not UTF-8 text");
	if (kind == TMT_CBOR_ABSENT || kind == TMT_CBOR_TEXT) {
		tmt_cbor_add_text(out, text);
		return tmt_buffer_check(out, err);
	}

	/* Showing a value as JSON can lose detail, so unchanged text keeps the old item. */
	TMT_BUFFER(shown);
	tmt_attribute_show(&shown, previous);
	TMT_TRY(tmt_buffer_check(&shown, err));
	if (tmt_span_equal(tmt_buffer_span(&shown), tmt_span_trim(text))) {
		tmt_buffer_add_span(out, previous);
		return tmt_buffer_check(out, err);
	}

	TMT_BUFFER(parsed);
	int rc = tmt_json_parse(text, &parsed, err);
	if (rc == -ENOMEM)
		return rc;
	struct tmt_span item = tmt_buffer_span(&parsed);
	if (rc == 0 &&
	    tmt_cbor_check(item, (struct tmt_cbor_rules){ .max_depth = MAX_VALUE_DEPTH }, err) < 0)
		return -EINVAL;
	if (rc < 0 || !add_as_kind(out, item, kind))
		return tmt_fail(err, EINVAL, "the value must be %s; remove it to change its type",
				kind_words[kind] ?: "JSON");
	return tmt_buffer_check(out, err);
}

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
	const struct pair *pair = tmt_name_search(&index->pairs, sizeof(*pair), key);
	return pair && tmt_span_equal(pair->key, key) ? pair->value : TMT_NO_SPAN;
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
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(base);
	for (struct tmt_span key, value; tmt_attributes_next(&cursor, &key, &value);) {
		struct tmt_span changed = tmt_attribute_index_get(&new, key);
		if (!tmt_attribute_index_get(&gone, key).bytes)
			tmt_buffer_add_span(tmt_cbor_map_key(&map, key),
					    changed.bytes ? changed : value);
	}
	cursor = tmt_cbor_enter(set);
	for (struct tmt_span key, value; tmt_attributes_next(&cursor, &key, &value);)
		if (!tmt_attribute_index_get(&old, key).bytes)
			tmt_buffer_add_span(tmt_cbor_map_key(&map, key), value);
	tmt_attributes_finish(&map, out);
}
