#include "model/attributes.h"

#include "base/json.h"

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

static const char *describe(enum tmt_cbor_kind kind)
{
	static const char *const words[TMT_CBOR_ABSENT] = {
		[TMT_CBOR_UINT] = "an integer",
		[TMT_CBOR_NEGATIVE] = "an integer",
		[TMT_CBOR_ARRAY] = "a JSON array",
		[TMT_CBOR_MAP] = "a JSON object",
		[TMT_CBOR_BOOL] = "true or false",
		[TMT_CBOR_FLOAT] = "a number",
		[TMT_CBOR_BYTES] = "hex digits in quotes",
	};
	return words[kind] ? words[kind] : "JSON";
}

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
				describe(kind));
	return tmt_buffer_check(out, err);
}
