#include "base/cbor_write.h"

void tmt_cbor_add_head(struct tmt_buffer *out, enum tmt_cbor_kind major, uint64_t argument)
{
	uint8_t head[TMT_CBOR_HEAD_MAX];
	tmt_buffer_add(out, head, tmt_cbor_encode_head(head, major, argument));
}

void tmt_cbor_add_uint(struct tmt_buffer *out, uint64_t value)
{
	tmt_cbor_add_head(out, TMT_CBOR_UINT, value);
}

void tmt_cbor_add_float(struct tmt_buffer *out, double value)
{
	uint8_t item[TMT_CBOR_HEAD_MAX];
	tmt_buffer_add(out, item, tmt_cbor_encode_float(item, value));
}

void tmt_cbor_add_text(struct tmt_buffer *out, struct tmt_span text)
{
	tmt_cbor_add_head(out, TMT_CBOR_TEXT, text.len);
	tmt_buffer_add_span(out, text);
}

void tmt_cbor_map_free(struct tmt_cbor_map *map)
{
	tmt_buffer_free(&map->pairs);
	map->count = 0;
}

struct tmt_buffer *tmt_cbor_map_key(struct tmt_cbor_map *map, struct tmt_span text)
{
	map->count++;
	tmt_cbor_add_text(&map->pairs, text);
	return &map->pairs;
}

void tmt_cbor_map_copy_others(struct tmt_cbor_map *map, struct tmt_span from,
			      const char *const *keys)
{
	TMT_FOR_CBOR_PAIRS(key, value, from) {
		size_t i = 0;
		while (keys[i] && !tmt_cbor_text_is(key, keys[i]))
			i++;
		if (keys[i])
			continue;
		tmt_buffer_add(&map->pairs, key.bytes, key.len + value.len);
		map->count++;
	}
}

struct pair {
	struct tmt_span key;
	size_t len; /* of key and value together */
};

static int compare_pairs(const void *left, const void *right)
{
	const struct pair *a = left, *b = right;
	int order = tmt_span_compare(a->key, b->key);
	return order ? order : tmt_order((uintptr_t)a->key.bytes, (uintptr_t)b->key.bytes);
}

void tmt_cbor_map_finish(const struct tmt_cbor_map *map, struct tmt_buffer *out)
{
	TMT_AUTOFREE struct pair *pairs = calloc(map->count + 1, sizeof(*pairs));
	if (!pairs || map->pairs.failed) {
		out->failed = true;
		return;
	}
	const char *at = map->pairs.bytes;
	for (size_t i = 0; i < map->count; i++) {
		pairs[i].key = tmt_cbor_item(at);
		pairs[i].len = pairs[i].key.len + tmt_cbor_item(at + pairs[i].key.len).len;
		at += pairs[i].len;
	}
	qsort(pairs, map->count, sizeof(*pairs), compare_pairs);

	size_t kept = 0;
	for (size_t i = 0; i < map->count; i++)
		if (!tmt_span_equal(pairs[i].key, pairs[i + 1].key))
			pairs[kept++] = pairs[i];
	tmt_cbor_add_head(out, TMT_CBOR_MAP, kept);
	for (size_t i = 0; i < kept; i++)
		tmt_buffer_add(out, pairs[i].key.bytes, pairs[i].len);
}

static void join_chunks(struct tmt_buffer *out, struct tmt_span item, enum tmt_cbor_kind kind)
{
	TMT_BUFFER(joined);
	struct tmt_cbor_cursor chunks = { .next = item.bytes + 1, .indefinite = true };
	for (struct tmt_span chunk; tmt_cbor_next(&chunks, &chunk);)
		tmt_buffer_add_span(&joined, tmt_span_after(chunk, tmt_cbor_head(chunk.bytes).len));
	tmt_cbor_add_head(out, kind, joined.len);
	tmt_buffer_add_span(out, tmt_buffer_span(&joined));
	out->failed |= joined.failed;
}

void tmt_cbor_normalize(struct tmt_buffer *out, struct tmt_span item, bool sort)
{
	struct tmt_cbor_head head = tmt_cbor_head(item.bytes);
	if (head.kind == TMT_CBOR_MAP && sort) {
		TMT_CBOR_MAP(map);
		map.count = tmt_cbor_count(item);
		TMT_FOR_CBOR_ITEMS(member, item)
			tmt_cbor_normalize(&map.pairs, member, sort);
		tmt_cbor_map_finish(&map, out);
	} else if (head.kind == TMT_CBOR_MAP || head.kind == TMT_CBOR_ARRAY) {
		tmt_cbor_add_head(out, head.kind, tmt_cbor_count(item));
		TMT_FOR_CBOR_ITEMS(member, item)
			tmt_cbor_normalize(out, member, sort);
	} else if (head.indefinite) {
		join_chunks(out, item, head.kind);
	} else if (head.kind == TMT_CBOR_TAG) {
		tmt_cbor_add_head(out, head.kind, head.argument);
		tmt_cbor_normalize(out, tmt_span_after(item, head.len), sort);
	} else if (head.kind <= TMT_CBOR_TEXT) {
		tmt_cbor_add_head(out, head.kind, head.argument);
		tmt_buffer_add_span(out, tmt_span_after(item, head.len));
	} else {
		tmt_buffer_add_span(out, item);
	}
}
