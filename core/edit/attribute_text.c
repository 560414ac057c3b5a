#include "edit/attribute_text.h"

#include "base/cbor.h"

#include <ctype.h>

enum { LONGEST_CHARACTER = 4, LONGEST_SCALAR = 4096 };

struct tmt_span tmt_attribute_text_trim(struct tmt_span text, struct tmt_span previous)
{
	struct tmt_span old, line = text;
	if (!tmt_cbor_text(previous, &old) || tmt_span_has(old, '\n') || !tmt_span_ends(text, "\n"))
		return text;
	line.len -= tmt_span_ends(text, "\r\n") ? 2 : 1;
	return tmt_span_has(line, '\n') ? text : line;
}

/* Where the character that has the byte at `at` starts. */
static size_t character_start(struct tmt_span text, size_t at)
{
	size_t lowest = at - tmt_min(at, LONGEST_CHARACTER - 1);
	while (at > lowest && (text.bytes[at] & 0xc0) == 0x80) /* a continuation byte */
		at--;
	return at;
}

/* A character may have begun in the write before, and the last one may go on in the next. */
static bool has_invalid_utf8(struct tmt_span text, size_t start)
{
	if (text.len == 0)
		return false;
	size_t first = character_start(text, start - (start > 0));
	size_t last = character_start(text, text.len - 1);
	unsigned char lead = (unsigned char)text.bytes[last];
	bool may_go_on = lead >= 0xc2 && lead <= 0xf4 && last >= first;
	return !tmt_utf8_valid(
		(struct tmt_span){ text.bytes + first, (may_go_on ? last : text.len) - first });
}

static bool has_only(struct tmt_span text, const char *allowed)
{
	for (size_t i = 0; i < text.len; i++)
		if (!text.bytes[i] || !strchr(allowed, text.bytes[i]))
			return false;
	return true;
}

static bool begins(struct tmt_span text, const char *word)
{
	return text.len <= strlen(word) && memcmp(text.bytes, word, text.len) == 0;
}

/* Whether JSON text has closed every bracket that it opened. */
static bool is_closed(struct tmt_span json)
{
	int64_t depth = 0;
	bool in_string = false;
	if (!tmt_span_ends(json, "]") && !tmt_span_ends(json, "}"))
		return false;
	for (size_t i = 0; i < json.len; i++) {
		char byte = json.bytes[i];
		if (in_string && byte == '\\')
			i++;
		else if (byte == '"')
			in_string = !in_string;
		else if (!in_string)
			depth += (byte == '[' || byte == '{') - (byte == ']' || byte == '}');
	}
	return !in_string && depth <= 0;
}

static bool number_may_go_on(struct tmt_span value, enum tmt_cbor_kind kind)
{
	if (kind != TMT_CBOR_FLOAT)
		return tmt_span_is(value, "-");
	return begins(value, "\"NaN\"") || begins(value, "\"Infinity\"") ||
	       begins(value, "\"-Infinity\"") || has_only(value, "0123456789+-.eE");
}

bool tmt_attribute_text_is_decided(struct tmt_span text, size_t start, struct tmt_span previous)
{
	enum tmt_cbor_kind kind = tmt_cbor_kind(previous);
	struct tmt_span value = tmt_span_trim(text);
	if (has_invalid_utf8(text, start))
		return true;
	if (value.len == 0)
		return false;
	bool has_ended = isspace((unsigned char)text.bytes[text.len - 1]);
	switch (kind) {
	case TMT_CBOR_ARRAY:
	case TMT_CBOR_MAP:
		return value.bytes[0] != (kind == TMT_CBOR_ARRAY ? '[' : '{') || is_closed(value);
	case TMT_CBOR_BYTES:
		return value.bytes[0] != '"' || (value.len > 1 && tmt_span_ends(value, "\""));
	case TMT_CBOR_BOOL:
		return has_ended || !(begins(value, "true") || begins(value, "false"));
	case TMT_CBOR_UINT:
	case TMT_CBOR_NEGATIVE:
	case TMT_CBOR_FLOAT:
		return has_ended || value.len > LONGEST_SCALAR || !number_may_go_on(value, kind);
	default:
		return false;
	}
}
