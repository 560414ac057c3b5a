#include "base/span.h"

#include <ctype.h>
#include <stdio.h>
#include <utf8proc.h>

bool tmt_span_starts(struct tmt_span span, const char *prefix)
{
	size_t len = strlen(prefix);
	return span.len >= len && tmt_span_is((struct tmt_span){ span.bytes, len }, prefix);
}

bool tmt_span_ends(struct tmt_span span, const char *suffix)
{
	size_t len = strlen(suffix);
	return span.len >= len && tmt_span_is(tmt_span_after(span, span.len - len), suffix);
}

struct tmt_span tmt_span_trim(struct tmt_span span)
{
	while (span.len > 0 && isspace((unsigned char)span.bytes[0]))
		span = tmt_span_after(span, 1);
	while (span.len > 0 && isspace((unsigned char)span.bytes[span.len - 1]))
		span.len--;
	return span;
}

int tmt_span_compare(struct tmt_span a, struct tmt_span b)
{
	size_t shared = tmt_min(a.len, b.len);
	int order = shared ? memcmp(a.bytes, b.bytes, shared) : 0;
	return order ? order : tmt_order(a.len, b.len);
}

static bool is_digit(char c)
{
	return c >= '0' && c <= '9';
}

/* Takes the digits off the front of `span` and returns them without leading zeros. */
TMT_INLINE struct tmt_span take_number(struct tmt_span *span)
{
	while (span->len > 0 && span->bytes[0] == '0')
		*span = tmt_span_after(*span, 1);
	struct tmt_span number = { span->bytes, 0 };
	while (number.len < span->len && is_digit(span->bytes[number.len]))
		number.len++;
	*span = tmt_span_after(*span, number.len);
	return number;
}

int tmt_span_compare_natural(struct tmt_span a, struct tmt_span b)
{
	struct tmt_span left = a, right = b;
	while (left.len > 0 && right.len > 0) {
		int order;
		if (is_digit(left.bytes[0]) && is_digit(right.bytes[0])) {
			struct tmt_span x = take_number(&left), y = take_number(&right);
			order = x.len != y.len ? tmt_order(x.len, y.len) : tmt_span_compare(x, y);
		} else {
			order = tmt_order((uint8_t)left.bytes[0], (uint8_t)right.bytes[0]);
			left = tmt_span_after(left, 1);
			right = tmt_span_after(right, 1);
		}
		if (order)
			return order;
	}
	return left.len != right.len ? tmt_order(left.len, right.len) : tmt_span_compare(a, b);
}

bool tmt_span_to_u64(struct tmt_span span, uint64_t *out)
{
	uint64_t value = 0;
	for (size_t i = 0; i < span.len; i++)
		if (!is_digit(span.bytes[i]) || __builtin_mul_overflow(value, 10, &value) ||
		    __builtin_add_overflow(value, span.bytes[i] - '0', &value))
			return false;
	*out = value;
	return span.len > 0;
}

size_t tmt_write_u64(char *out, uint64_t number)
{
	size_t len = 1;
	for (uint64_t rest = number / 10; rest > 0; rest /= 10)
		len++;
	for (size_t i = len; i-- > 0; number /= 10)
		out[i] = (char)('0' + number % 10);
	return len;
}

size_t tmt_utf8_decode(struct tmt_span span, int32_t *code)
{
	utf8proc_ssize_t len =
		utf8proc_iterate((const uint8_t *)span.bytes, (utf8proc_ssize_t)span.len, code);
	return len > 0 ? (size_t)len : 0;
}

static bool starts_with_8_ascii(struct tmt_span span)
{
	return span.len >= 8 && !(tmt_load_le64(span.bytes) & 0x8080808080808080);
}

size_t tmt_utf8_width(struct tmt_span span)
{
	size_t width = 0;
	for (; starts_with_8_ascii(span); span = tmt_span_after(span, 8))
		width += 8;
	while (span.len > 0) {
		int32_t code;
		size_t len = tmt_utf8_decode(span, &code);
		width += len > 1 ? (size_t)utf8proc_charwidth(code) : 1;
		span = tmt_span_after(span, len ?: 1);
	}
	return width;
}

bool tmt_utf8_valid(struct tmt_span span)
{
	while (span.len > 0) {
		int32_t code;
		size_t len = starts_with_8_ascii(span) ? 8 : tmt_utf8_decode(span, &code);
		if (len == 0)
			return false;
		span = tmt_span_after(span, len);
	}
	return true;
}

/* Adding 1 sets the top bit of DEL, and taking away a space that of a control character. */
static bool is_printable_ascii(uint64_t bytes)
{
	const uint64_t ones = 0x0101010101010101;
	return !((bytes | (bytes + ones) | (bytes - ' ' * ones)) & 0x80 * ones);
}

size_t tmt_utf8_printable_prefix(struct tmt_span span)
{
	size_t plain = 0, len = 1;
	while (span.len - plain >= 8 && is_printable_ascii(tmt_load_le64(span.bytes + plain)))
		plain += 8;
	while (plain < span.len && len > 0) {
		while (plain < span.len && span.bytes[plain] >= ' ' && span.bytes[plain] <= '~')
			plain++;
		len = plain < span.len ? tmt_utf8_printable_len(tmt_span_after(span, plain)) : 0;
		plain += len;
	}
	return plain;
}

/* Unicode's Bidi_Control, and the separators of lines and paragraphs just before its U+202A. */
static bool reorders_text(int32_t code)
{
	return code == 0x061c || code == 0x200e || code == 0x200f ||
	       (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

size_t tmt_utf8_printable_len(struct tmt_span span)
{
	if (span.bytes[0] >= ' ' && span.bytes[0] <= '~')
		return 1;
	int32_t code;
	size_t len = tmt_utf8_decode(span, &code);
	return len == 0 || utf8proc_category(code) == UTF8PROC_CATEGORY_CC || reorders_text(code) ?
		       0 :
		       len;
}

const char *tmt_span_show(struct tmt_span span, char out[static TMT_SHOW_MAX])
{
	size_t used = 0;
	while (span.len > 0 && used + sizeof("\\xff...") <= TMT_SHOW_MAX) {
		size_t len = tmt_utf8_printable_len(span);
		if (len > 0)
			memcpy(out + used, span.bytes, len);
		else
			snprintf(out + used, sizeof("\\xff"), "\\x%02x", (uint8_t)span.bytes[0]);
		used += len ? len : strlen("\\xff");
		span = tmt_span_after(span, len ? len : 1);
	}
	snprintf(out + used, TMT_SHOW_MAX - used, "%s", span.len > 0 ? "..." : "");
	return out;
}

struct tmt_span tmt_span_trim_text(struct tmt_span text)
{
	bool has_mark = tmt_span_starts(text, TMT_UTF8_BOM);
	return tmt_span_trim(tmt_span_after(text, has_mark ? strlen(TMT_UTF8_BOM) : 0));
}
