/* Counts the tensors in a long JSON or CBOR header as it streams by. */
#include "format/cursor.h"

#define METADATA_KEY "\"__metadata__\""
#define ONES UINT64_C(0x0101010101010101)

/* Tensors are members of the root, or of an object in it. */
struct json_counts {
	int64_t depth;
	uint64_t in_root, in_object;
	bool in_string, is_escaped;
};

static void add_members(struct json_counts *counts, uint64_t colons)
{
	counts->in_root += counts->depth == 1 ? colons : 0;
	counts->in_object += counts->depth == 2 ? colons : 0;
}

static void count_byte(struct json_counts *counts, char byte)
{
	if (counts->is_escaped)
		counts->is_escaped = false;
	else if (byte == '"')
		counts->in_string = !counts->in_string;
	else if (counts->in_string)
		counts->is_escaped = byte == '\\';
	else if (byte == ':')
		add_members(counts, 1);
	else if (byte == '{' && ++counts->depth == 2)
		counts->in_object = 0;
	else if (byte == '}')
		counts->depth--;
}

/* 1 in each byte of the word that is `byte`, and 0 in the others. */
static uint64_t find_bytes(uint64_t word, char byte)
{
	word ^= ONES * (uint8_t)byte;
	return ~(((word & 0x7f * ONES) + 0x7f * ONES) | word) >> 7 & ONES;
}

/* Counts 8 bytes at once, unless they need to be looked at one by one. */
static bool count_word(struct json_counts *counts, uint64_t word)
{
	if (counts->is_escaped ||
	    find_bytes(word, '{') | find_bytes(word, '}') | find_bytes(word, '\\'))
		return false;
	/* Multiplying by ONES gives each byte the sum of those up to it. */
	uint64_t in_string = (find_bytes(word, '"') + counts->in_string) * ONES & ONES;
	add_members(counts, (find_bytes(word, ':') & ~in_string) * ONES >> 56);
	counts->in_string = in_string >> 56;
	return true;
}

static struct json_counts count_text(struct json_counts counts, struct tmt_span text)
{
	for (size_t at = 0, end; at < text.len; at = end) {
		end = tmt_min(at + 8, text.len);
		if (end - at < 8 || !count_word(&counts, tmt_load_le64(text.bytes + at)))
			while (at < end)
				count_byte(&counts, text.bytes[at++]);
	}
	return counts;
}

int tmt_header_limits_check_json(const struct tmt_format_input *input, uint64_t offset,
				 uint64_t len, struct tmt_error *err)
{
	if (len < TMT_MAX_TENSORS * strlen("\"\":0,"))
		return 0;
	TMT_CURSOR(cursor);
	struct json_counts counts = { 0 };
	bool has_metadata = false;
	TMT_TRY(tmt_cursor_open(&cursor, input, err));
	for (cursor.at = offset; cursor.at < offset + len && counts.depth <= TMT_MAX_NESTING;) {
		struct tmt_span text = tmt_cursor_peek(&cursor, TMT_CURSOR_WINDOW);
		TMT_TRY(cursor.rc);
		has_metadata |= !!memmem(text.bytes, text.len, METADATA_KEY, strlen(METADATA_KEY));
		/* Windows overlap, so that the key is whole in one of them. */
		text.len =
			tmt_min(offset + len - cursor.at, TMT_CURSOR_WINDOW - sizeof(METADATA_KEY));
		counts = count_text(counts, text);
		cursor.at += text.len;
		uint64_t tensors = counts.in_root - tmt_min(counts.in_root, has_metadata);
		TMT_TRY(tmt_model_check_count(tmt_max(tensors, counts.in_object), err));
	}
	return 0;
}

/* Gives TMT_CBOR_BREAK at the end of the input and after a failure, so that every loop ends. */
static uint8_t next_byte(struct tmt_cursor *cursor)
{
	struct tmt_span ahead = tmt_cursor_peek(cursor, 1);
	return ahead.len ? (uint8_t)ahead.bytes[0] : TMT_CBOR_BREAK;
}

static struct tmt_cbor_head take_head(struct tmt_cursor *cursor)
{
	char bytes[TMT_CBOR_HEAD_MAX] = { 0 };
	struct tmt_span ahead = tmt_cursor_peek(cursor, sizeof(bytes));
	memcpy(bytes, ahead.bytes, ahead.len);
	struct tmt_cbor_head head = tmt_cbor_head(bytes);
	cursor->at += tmt_cursor_need(cursor, head.len) ? head.len : 0;
	return head;
}

static void skip_item(struct tmt_cursor *cursor, unsigned depth);

/* Passes over what follows a head, and returns the number of items in it. */
static uint64_t skip_content(struct tmt_cursor *cursor, struct tmt_cbor_head head, unsigned depth)
{
	uint64_t items = 0;
	if (head.indefinite) {
		for (; next_byte(cursor) != TMT_CBOR_BREAK; items++)
			skip_item(cursor, depth + 1);
		take_head(cursor);
	} else if (head.kind == TMT_CBOR_BYTES || head.kind == TMT_CBOR_TEXT) {
		cursor->at += tmt_cursor_need(cursor, head.argument) ? head.argument : 0;
	} else if (head.kind >= TMT_CBOR_ARRAY && head.kind <= TMT_CBOR_TAG) {
		uint64_t count = head.kind == TMT_CBOR_TAG ?
					 1 :
					 head.argument << (head.kind == TMT_CBOR_MAP);
		for (; items < count && cursor->rc == 0; items++)
			skip_item(cursor, depth + 1);
	}
	return items;
}

static void skip_item(struct tmt_cursor *cursor, unsigned depth)
{
	if (depth > TMT_MAX_NESTING)
		tmt_cursor_fail(cursor, -EBADMSG);
	else
		skip_content(cursor, take_head(cursor), depth);
}

static uint64_t count_members(struct tmt_cursor *cursor, struct tmt_cbor_head head)
{
	/* A count that the file has no room for is damage, which the parser will name. */
	if (!head.indefinite)
		return head.argument <= tmt_cursor_left(cursor) ? head.argument : 0;
	return skip_content(cursor, head, 1) >> (head.kind == TMT_CBOR_MAP);
}

static uint64_t count_tensors(struct tmt_cursor *cursor)
{
	struct tmt_cbor_head root = take_head(cursor);
	if (root.kind != TMT_CBOR_MAP)
		return root.kind == TMT_CBOR_ARRAY ? count_members(cursor, root) : 0;
	for (uint64_t i = 0;
	     (root.indefinite || i < root.argument) && next_byte(cursor) != TMT_CBOR_BREAK; i++) {
		struct tmt_span ahead = tmt_cursor_peek(cursor, TMT_CBOR_HEAD_MAX);
		bool is_table = tmt_span_starts(ahead, "\x67objects") ||
				tmt_span_starts(ahead, "\x67tensors");
		skip_item(cursor, 1);
		struct tmt_cbor_head value = take_head(cursor);
		if (is_table && value.kind == TMT_CBOR_MAP)
			return count_members(cursor, value);
		skip_content(cursor, value, 1);
	}
	return 0;
}

int tmt_header_limits_check_cbor(const struct tmt_format_input *input, uint64_t offset,
				 uint64_t len, struct tmt_error *err)
{
	if (len < TMT_MAX_TENSORS || len > TMT_MAX_HEADER)
		return 0;
	TMT_CURSOR(cursor);
	TMT_TRY(tmt_cursor_open(&cursor, input, err));
	cursor.at = offset;
	uint64_t count = count_tensors(&cursor);
	if (cursor.rc < 0)
		return cursor.rc == -EBADMSG ? 0 : cursor.rc;
	return tmt_model_check_count(count, err);
}
