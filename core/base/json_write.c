/* Writes strings and CBOR items as JSON. */
#include "base/json.h"

#include <math.h>
#include <stdio.h>

static size_t plain_prefix(struct tmt_span text)
{
	size_t plain = 0, len;
	while (plain < text.len && text.bytes[plain] != '"' && text.bytes[plain] != '\\' &&
	       (len = tmt_utf8_printable_len(tmt_span_after(text, plain))) > 0)
		plain += len;
	return plain;
}

/* Escapes the first character, and returns its length. */
static size_t add_escape(struct tmt_buffer *out, struct tmt_span text)
{
	static const char special[] = "\"\\\n\t\r", letters[] = "\"\\ntr";
	const char *known = memchr(special, text.bytes[0], sizeof(special) - 1);
	int32_t code;
	size_t len = tmt_utf8_decode(text, &code);
	if (known)
		tmt_buffer_printf(out, "\\%c", letters[known - special]);
	else if (len == 0)
		tmt_buffer_printf(out, "\\udc%02x", (uint8_t)text.bytes[0]);
	else
		tmt_buffer_printf(out, "\\u%04x", (unsigned)code);
	return len ? len : 1;
}

void tmt_json_add_string(struct tmt_buffer *out, struct tmt_span text)
{
	tmt_buffer_add_byte(out, '"');
	while (text.len > 0) {
		size_t done = plain_prefix(text);
		tmt_buffer_add(out, text.bytes, done);
		if (done < text.len)
			done += add_escape(out, tmt_span_after(text, done));
		text = tmt_span_after(text, done);
	}
	tmt_buffer_add_byte(out, '"');
}

static void add_float(struct tmt_buffer *out, double value)
{
	if (!isfinite(value)) {
		const char *name = isnan(value) ? "NaN" : value < 0 ? "-Infinity" : "Infinity";
		tmt_json_add_string(out, tmt_span_of(name));
		return;
	}
	char text[32];
	for (int digits = 15; digits <= 17; digits++) {
		snprintf(text, sizeof(text), "%.*g", digits, value);
		if (strtod(text, NULL) == value)
			break;
	}
	tmt_buffer_printf(out, "%s%s", text, strpbrk(text, ".e") ? "" : ".0");
}

static void add_hex(struct tmt_buffer *out, struct tmt_span bytes)
{
	static const char digits[] = "0123456789abcdef";
	tmt_buffer_add_byte(out, '"');
	for (size_t i = 0; i < bytes.len; i++) {
		tmt_buffer_add_byte(out, digits[(uint8_t)bytes.bytes[i] >> 4]);
		tmt_buffer_add_byte(out, digits[bytes.bytes[i] & 15]);
	}
	tmt_buffer_add_byte(out, '"');
}

static void add_key(struct tmt_buffer *out, struct tmt_span key)
{
	enum tmt_cbor_kind kind = tmt_cbor_kind(key);
	if (kind == TMT_CBOR_TEXT || kind == TMT_CBOR_BYTES) {
		tmt_json_add_cbor(out, key);
	} else if (kind >= TMT_CBOR_ARRAY && kind <= TMT_CBOR_TAG) {
		/* Quoting the JSON of keys within keys would double its size at each level. */
		add_hex(out, key);
	} else {
		TMT_BUFFER(json);
		tmt_json_add_cbor(&json, key);
		tmt_json_add_string(out, tmt_buffer_span(&json));
		out->failed |= json.failed;
	}
	tmt_buffer_add_byte(out, ':');
}

static void add_members(struct tmt_buffer *out, struct tmt_span item, bool is_map)
{
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(item);
	struct tmt_span member;
	tmt_buffer_add_byte(out, is_map ? '{' : '[');
	for (size_t i = 0; tmt_cbor_next(&cursor, &member); i++) {
		bool is_value = is_map && i % 2 == 1;
		if (i > 0 && !is_value)
			tmt_buffer_add_byte(out, ',');
		if (is_map && !is_value)
			add_key(out, member);
		else
			tmt_json_add_cbor(out, member);
	}
	tmt_buffer_add_byte(out, is_map ? '}' : ']');
}

void tmt_json_add_cbor(struct tmt_buffer *out, struct tmt_span item)
{
	struct tmt_cbor_head head = tmt_cbor_head(item.bytes);
	struct tmt_span body = tmt_span_after(item, head.len);
	switch (head.kind) {
	case TMT_CBOR_UINT:
		tmt_buffer_add_u64(out, head.argument);
		break;
	case TMT_CBOR_NEGATIVE:
		if (head.argument == UINT64_MAX)
			tmt_buffer_add_string(out, "-18446744073709551616");
		else
			tmt_buffer_printf(out, "-%" PRIu64, head.argument + 1);
		break;
	case TMT_CBOR_BYTES:
		add_hex(out, body);
		break;
	case TMT_CBOR_TEXT:
		tmt_json_add_string(out, body);
		break;
	case TMT_CBOR_ARRAY:
	case TMT_CBOR_MAP:
		add_members(out, item, head.kind == TMT_CBOR_MAP);
		break;
	case TMT_CBOR_TAG:
		tmt_json_add_cbor(out, body);
		break;
	case TMT_CBOR_BOOL:
		tmt_buffer_add_string(out,
				      (uint8_t)*item.bytes == TMT_CBOR_TRUE ? "true" : "false");
		break;
	case TMT_CBOR_FLOAT:
		add_float(out, tmt_cbor_number(item));
		break;
	default:
		tmt_buffer_add_string(out, "null");
	}
}
