/* Borrowed runs of bytes. Names in containers may hold NUL, so they are never C strings. */
#pragma once

#include "base/util.h"

struct tmt_span {
	const char *bytes; /* NULL for "absent", which differs from empty */
	size_t len;
};

#define TMT_SPAN(literal) ((struct tmt_span){ literal, sizeof(literal) - 1 })
#define TMT_NO_SPAN ((struct tmt_span){ NULL, 0 })

static inline struct tmt_span tmt_span_of(const char *string)
{
	return (struct tmt_span){ string, strlen(string) };
}

static inline struct tmt_span tmt_span_after(struct tmt_span span, size_t skip)
{
	/* Not even zero may be added to the NULL of an absent span. */
	return (struct tmt_span){ skip ? span.bytes + skip : span.bytes, span.len - skip };
}

static inline bool tmt_span_equal(struct tmt_span a, struct tmt_span b)
{
	return a.len == b.len && (a.len == 0 || memcmp(a.bytes, b.bytes, a.len) == 0);
}

static inline bool tmt_span_is(struct tmt_span span, const char *string)
{
	return tmt_span_equal(span, tmt_span_of(string));
}

static inline bool tmt_span_has(struct tmt_span span, char byte)
{
	return span.len > 0 && memchr(span.bytes, byte, span.len);
}

bool tmt_span_starts(struct tmt_span span, const char *prefix);
bool tmt_span_ends(struct tmt_span span, const char *suffix);

/* Drops white space from both ends. */
struct tmt_span tmt_span_trim(struct tmt_span span);

/* Byte order, as strcmp(). */
int tmt_span_compare(struct tmt_span a, struct tmt_span b);

/* Byte order, except that runs of digits compare as numbers: "layer.2" before "layer.10". */
int tmt_span_compare_natural(struct tmt_span a, struct tmt_span b);

/* Reads a whole span as a decimal number. False if it is anything else, or overflows. */
bool tmt_span_to_u64(struct tmt_span span, uint64_t *out);

/* Writes a number in decimal, without a NUL, and returns how long it is. */
enum { TMT_U64_DIGITS = 20 };
size_t tmt_write_u64(char *out, uint64_t number);

/* Reads the UTF-8 character that a non-empty span starts with. Returns its length, or 0 if it is
 * invalid. */
size_t tmt_utf8_decode(struct tmt_span span, int32_t *code);
bool tmt_utf8_valid(struct tmt_span span);

/* How many columns of a terminal printable text takes. */
size_t tmt_utf8_width(struct tmt_span span);

/* The length of the first character, or 0 if it is invalid or a control character: C0, DEL, C1, or
 * one that breaks a line or changes the direction of text. */
size_t tmt_utf8_printable_len(struct tmt_span span);

/* How many bytes at the start are printable characters in that sense. */
size_t tmt_utf8_printable_prefix(struct tmt_span span);

/* A span as a C string that is safe in a message: escaped, and shortened if it is long.
 * The result lives until the end of the enclosing block. */
#define TMT_SHOW(span) tmt_span_show((span), (char[TMT_SHOW_MAX]){ 0 })
enum { TMT_SHOW_MAX = 160 };
const char *tmt_span_show(struct tmt_span span, char out[static TMT_SHOW_MAX]);

#define TMT_UTF8_BOM "\xef\xbb\xbf"

/* Drops a byte order mark and white space from the ends of a text file's content. */
struct tmt_span tmt_span_trim_text(struct tmt_span text);
