#include "base/cbor.h"

#include <float.h>
#include <math.h>

static size_t head_len(uint8_t first)
{
	unsigned info = first & 31;
	return info >= 24 && info <= 27 ? 1 + (1U << (info - 24)) : 1;
}

/* Inlined, since most of the time that a large header takes is spent here. */
TMT_INLINE struct tmt_cbor_head read_head(const char *item)
{
	const uint8_t *bytes = (const uint8_t *)item;
	unsigned info = bytes[0] & 31;
	struct tmt_cbor_head head = {
		.kind = bytes[0] >> 5,
		.indefinite = info == TMT_CBOR_INDEFINITE,
		.argument = info < 24 ? info : 0,
		.len = head_len(bytes[0]),
	};
	for (size_t i = 1; i < head.len; i++)
		head.argument = head.argument << 8 | bytes[i];
	if (bytes[0] == TMT_CBOR_FALSE || bytes[0] == TMT_CBOR_TRUE)
		head.kind = TMT_CBOR_BOOL;
	else if (head.kind == TMT_CBOR_SIMPLE && head.len > 2)
		head.kind = TMT_CBOR_FLOAT;
	return head;
}

struct tmt_cbor_head tmt_cbor_head(const char *item)
{
	return read_head(item);
}

static size_t encode_wide(uint8_t *out, enum tmt_cbor_kind major, uint64_t argument, size_t width)
{
	out[0] = (uint8_t)(major << 5 | (24 + __builtin_ctzl(width)));
	for (size_t i = 0; i < width; i++)
		out[width - i] = (uint8_t)(argument >> 8 * i);
	return 1 + width;
}

size_t tmt_cbor_encode_head(uint8_t out[static TMT_CBOR_HEAD_MAX], enum tmt_cbor_kind major,
			    uint64_t argument)
{
	if (argument < 24) {
		out[0] = (uint8_t)(major << 5 | argument);
		return 1;
	}
	size_t width = 1;
	while (width < 8 && argument >> 8 * width)
		width *= 2;
	return encode_wide(out, major, argument, width);
}

/* False unless half precision holds the value exactly. */
static bool to_half(double value, uint16_t *bits)
{
	uint16_t sign = signbit(value) ? 0x8000 : 0;
	if (!isfinite(value)) {
		*bits = isnan(value) ? 0x7e00 : sign | 0x7c00;
		return true;
	}
	double size = fabs(value);
	int exponent = size < 0x1p-14 ? -14 : ilogb(size);
	double steps = ldexp(size, 10 - exponent);
	if (exponent > 15 || steps != floor(steps))
		return false;
	*bits = (uint16_t)(sign | (((exponent + 14) << 10) + (int)steps));
	return true;
}

size_t tmt_cbor_encode_float(uint8_t out[static TMT_CBOR_HEAD_MAX], double value)
{
	uint16_t half;
	if (to_half(value, &half))
		return encode_wide(out, TMT_CBOR_SIMPLE, half, sizeof(half));
	if (fabs(value) <= FLT_MAX && (double)(float)value == value) {
		float single = (float)value;
		uint32_t bits;
		memcpy(&bits, &single, sizeof(bits));
		return encode_wide(out, TMT_CBOR_SIMPLE, bits, sizeof(bits));
	}
	uint64_t bits;
	memcpy(&bits, &value, sizeof(bits));
	return encode_wide(out, TMT_CBOR_SIMPLE, bits, sizeof(bits));
}

struct checker {
	const char *start, *at, *end;
	struct tmt_cbor_rules rules;
	bool has_chunks;
	struct tmt_error *err;
};

static int refuse(const struct checker *checker, const char *why)
{
	return tmt_malformed(checker->err, "CBOR at byte %td: %s", checker->at - checker->start,
			     why);
}

static const char *why_not_deterministic(struct tmt_span bytes, struct tmt_cbor_head head)
{
	uint8_t shortest[TMT_CBOR_HEAD_MAX];
	if (head.indefinite)
		return "an indefinite length";
	if (head.kind == TMT_CBOR_TAG)
		return "a tag";
	if (head.kind == TMT_CBOR_SIMPLE)
		return tmt_cbor_is_null(bytes) ? NULL : "a simple value that is not allowed";
	if (head.kind == TMT_CBOR_FLOAT) {
		size_t len = tmt_cbor_encode_float(shortest, tmt_cbor_number(bytes));
		bool same = len == head.len && memcmp(shortest, bytes.bytes, len) == 0;
		return same ? NULL : "a float that is not in its narrowest form";
	}
	if (head.len > 1 && tmt_cbor_encode_head(shortest, head.kind, head.argument) != head.len)
		return "a number or length that is not in its shortest form";
	return NULL;
}

static int check_head(struct checker *checker, struct tmt_cbor_head *head)
{
	if (checker->at == checker->end ||
	    head_len((uint8_t)*checker->at) > (size_t)(checker->end - checker->at))
		return refuse(checker, "it ends too early");
	*head = read_head(checker->at);
	bool has_length = head->kind >= TMT_CBOR_BYTES && head->kind <= TMT_CBOR_MAP;
	if ((*checker->at & 31) > 27 && !(head->indefinite && has_length))
		return refuse(checker, "not a valid item");
	if (checker->rules.deterministic) {
		const char *why =
			why_not_deterministic((struct tmt_span){ checker->at, head->len }, *head);
		if (why)
			return refuse(checker, why);
	}
	checker->at += head->len;
	if (has_length && head->argument > (uint64_t)(checker->end - checker->at))
		return refuse(checker, "a length that runs past the end");
	return 0;
}

static bool take_break(struct checker *checker)
{
	bool found = checker->at < checker->end && (uint8_t)*checker->at == TMT_CBOR_BREAK;
	checker->at += found;
	return found;
}

static int check_chunk(struct checker *checker, struct tmt_cbor_head head)
{
	if (head.kind == TMT_CBOR_TEXT &&
	    !tmt_utf8_valid((struct tmt_span){ checker->at, head.argument }))
		return refuse(checker, "text that is not UTF-8");
	checker->at += head.argument;
	return 0;
}

static int check_string(struct checker *checker, struct tmt_cbor_head head)
{
	if (!head.indefinite)
		return check_chunk(checker, head);
	checker->has_chunks = true;
	while (!take_break(checker)) {
		struct tmt_cbor_head chunk;
		TMT_TRY(check_head(checker, &chunk));
		if (chunk.kind != head.kind || chunk.indefinite)
			return refuse(checker, "a string with a chunk of another kind");
		TMT_TRY(check_chunk(checker, chunk));
	}
	return 0;
}

static int check_item(struct checker *checker, unsigned depth);

static int check_members(struct checker *checker, struct tmt_cbor_head head, unsigned depth)
{
	struct tmt_span previous_key = TMT_NO_SPAN;
	for (uint64_t i = 0; head.indefinite ? !take_break(checker) : i < head.argument; i++) {
		const char *start = checker->at;
		TMT_TRY(check_item(checker, depth));
		if (head.kind != TMT_CBOR_MAP)
			continue;
		struct tmt_span key = { start, (size_t)(checker->at - start) };
		if (checker->rules.deterministic && tmt_span_compare(previous_key, key) >= 0)
			return refuse(checker, "map keys that repeat or are out of order");
		previous_key = key;
		TMT_TRY(check_item(checker, depth));
	}
	return 0;
}

static int check_item(struct checker *checker, unsigned depth)
{
	if (depth > checker->rules.max_depth)
		return tmt_malformed(checker->err, "CBOR is nested deeper than the limit of %u",
				     checker->rules.max_depth);
	struct tmt_cbor_head head;
	TMT_TRY(check_head(checker, &head));
	switch (head.kind) {
	case TMT_CBOR_BYTES:
	case TMT_CBOR_TEXT:
		return check_string(checker, head);
	case TMT_CBOR_ARRAY:
	case TMT_CBOR_MAP:
		return check_members(checker, head, depth + 1);
	case TMT_CBOR_TAG:
		return check_item(checker, depth + 1);
	default:
		return 0;
	}
}

int tmt_cbor_check(struct tmt_span bytes, struct tmt_cbor_rules rules, struct tmt_error *err)
{
	struct checker checker = {
		.start = bytes.bytes,
		.at = bytes.bytes,
		.end = bytes.bytes + bytes.len,
		.rules = rules,
		.err = err,
	};
	TMT_TRY(check_item(&checker, 0));
	if (checker.at != checker.end)
		return refuse(&checker, "bytes follow its end");
	return checker.has_chunks;
}

static const char *skip(const char *at)
{
	for (uint64_t items = 1; items > 0; items--) {
		struct tmt_cbor_head head = read_head(at);
		at += head.len;
		if (head.indefinite) {
			while ((uint8_t)*at != TMT_CBOR_BREAK)
				at = skip(at);
			at++;
		} else if (head.kind == TMT_CBOR_BYTES || head.kind == TMT_CBOR_TEXT) {
			at += head.argument;
		} else if (head.kind == TMT_CBOR_ARRAY) {
			items += head.argument;
		} else if (head.kind == TMT_CBOR_MAP) {
			items += 2 * head.argument;
		} else if (head.kind == TMT_CBOR_TAG) {
			items++;
		}
	}
	return at;
}

struct tmt_span tmt_cbor_item(const char *start)
{
	return (struct tmt_span){ start, (size_t)(skip(start) - start) };
}

enum tmt_cbor_kind tmt_cbor_kind(struct tmt_span item)
{
	return item.bytes ? read_head(item.bytes).kind : TMT_CBOR_ABSENT;
}

bool tmt_cbor_is_null(struct tmt_span item)
{
	return item.bytes && (uint8_t)item.bytes[0] == TMT_CBOR_NULL;
}

bool tmt_cbor_uint(struct tmt_span item, uint64_t *out)
{
	if (tmt_cbor_kind(item) != TMT_CBOR_UINT)
		return false;
	*out = read_head(item.bytes).argument;
	return true;
}

bool tmt_cbor_text(struct tmt_span item, struct tmt_span *out)
{
	if (tmt_cbor_kind(item) != TMT_CBOR_TEXT)
		return false;
	*out = tmt_span_after(item, head_len((uint8_t)item.bytes[0]));
	return true;
}

bool tmt_cbor_text_is(struct tmt_span item, const char *string)
{
	struct tmt_span text;
	return tmt_cbor_text(item, &text) && tmt_span_is(text, string);
}

static double half_to_double(uint64_t bits)
{
	int exponent = (int)(bits >> 10 & 31);
	double fraction = (double)(bits & 1023);
	double size = exponent == 0 ? ldexp(fraction, -24) :
		      exponent < 31 ? ldexp(fraction + 1024, exponent - 25) :
		      fraction == 0 ? INFINITY :
				      NAN;
	return bits & 0x8000 ? -size : size;
}

double tmt_cbor_number(struct tmt_span item)
{
	struct tmt_cbor_head head = read_head(item.bytes);
	if (head.kind == TMT_CBOR_UINT)
		return (double)head.argument;
	if (head.kind == TMT_CBOR_NEGATIVE)
		return -1 - (double)head.argument;
	if (head.len == 3)
		return half_to_double(head.argument);
	if (head.len == 5) {
		uint32_t bits = (uint32_t)head.argument;
		float single;
		memcpy(&single, &bits, sizeof(single));
		return single;
	}
	double value;
	memcpy(&value, &head.argument, sizeof(value));
	return value;
}

struct tmt_cbor_cursor tmt_cbor_enter(struct tmt_span item)
{
	enum tmt_cbor_kind kind = tmt_cbor_kind(item);
	if (kind != TMT_CBOR_ARRAY && kind != TMT_CBOR_MAP)
		return (struct tmt_cbor_cursor){ 0 };
	struct tmt_cbor_head head = read_head(item.bytes);
	return (struct tmt_cbor_cursor){
		.next = item.bytes + head.len,
		.left = kind == TMT_CBOR_MAP ? 2 * head.argument : head.argument,
		.indefinite = head.indefinite,
	};
}

bool tmt_cbor_next(struct tmt_cbor_cursor *cursor, struct tmt_span *item)
{
	if (cursor->indefinite ? (uint8_t)*cursor->next == TMT_CBOR_BREAK : cursor->left == 0)
		return false;
	*item = tmt_cbor_item(cursor->next);
	cursor->next += item->len;
	cursor->left -= !cursor->indefinite;
	return true;
}

bool tmt_cbor_next_pair(struct tmt_cbor_cursor *cursor, struct tmt_span *key,
			struct tmt_span *value)
{
	return tmt_cbor_next(cursor, key) && tmt_cbor_next(cursor, value);
}

uint64_t tmt_cbor_count(struct tmt_span item)
{
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(item);
	uint64_t members = cursor.left;
	for (struct tmt_span member; cursor.indefinite && tmt_cbor_next(&cursor, &member);)
		members++;
	return tmt_cbor_kind(item) == TMT_CBOR_MAP ? members / 2 : members;
}

size_t tmt_cbor_fields(struct tmt_span map, const char *const *keys, struct tmt_span *values)
{
	for (size_t i = 0; keys[i]; i++)
		values[i] = TMT_NO_SPAN;
	if (tmt_cbor_kind(map) != TMT_CBOR_MAP)
		return 0;

	size_t others = 0;
	TMT_FOR_CBOR_PAIRS(key, value, map) {
		struct tmt_span text;
		bool is_text = tmt_cbor_text(key, &text);
		size_t i = 0;
		while (keys[i] && !(is_text && tmt_span_is(text, keys[i])))
			i++;
		if (keys[i])
			values[i] = value;
		else
			others++;
	}
	return others;
}

struct tmt_span tmt_cbor_get(struct tmt_span map, const char *key)
{
	struct tmt_span values[2];
	tmt_cbor_fields(map, (const char *const[]){ key, NULL }, values);
	return values[0];
}
