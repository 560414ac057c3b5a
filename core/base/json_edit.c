#include "base/json_edit.h"

#include <ctype.h>

/* Members below this depth are copied unseen, so that the time stays linear. */
enum { MAX_DEPTH = 16 };

/* Each of these gives the offset behind what starts at `at`. */

static size_t skip_space(struct tmt_span json, size_t at)
{
	while (at < json.len && isspace((unsigned char)json.bytes[at]))
		at++;
	return at;
}

static size_t skip_string(struct tmt_span json, size_t at)
{
	for (at++; at < json.len && json.bytes[at] != '"'; at++)
		at += json.bytes[at] == '\\';
	return tmt_min(at + 1, json.len);
}

static int depth_change(char byte)
{
	return (byte == '{' || byte == '[') - (byte == '}' || byte == ']');
}

static size_t skip_value(struct tmt_span json, size_t at)
{
	for (int64_t depth = 0; at < json.len;) {
		char byte = json.bytes[at];
		if (depth == 0 &&
		    (byte == ',' || depth_change(byte) < 0 || isspace((unsigned char)byte)))
			break;
		depth += depth_change(byte);
		at = byte == '"' ? skip_string(json, at) : at + 1;
	}
	return at;
}

static bool has_at(struct tmt_span json, size_t at, char byte)
{
	return at < json.len && json.bytes[at] == byte;
}

/* Removes the comma behind a member that ends at `end`, or else the one before it in `out`. Returns
 * where the text goes on. */
static size_t remove_comma(struct tmt_buffer *out, struct tmt_span json, size_t end)
{
	size_t next = skip_space(json, end);
	if (has_at(json, next, ','))
		return skip_space(json, next + 1);
	while (out->len > 0 && isspace((unsigned char)out->bytes[out->len - 1]))
		out->len--;
	out->len -= tmt_span_ends(tmt_buffer_span(out), ",");
	return end;
}

void tmt_json_edit(struct tmt_buffer *out, struct tmt_span json, tmt_json_editor *edit,
		   void *context)
{
	int64_t depth = 0;
	for (size_t at = 0; at < json.len;) {
		if (json.bytes[at] != '"') {
			depth += depth_change(json.bytes[at]);
			tmt_buffer_add_byte(out, (unsigned char)json.bytes[at++]);
			continue;
		}
		size_t key_end = skip_string(json, at), colon = skip_space(json, key_end);
		if (!has_at(json, colon, ':') || depth < 1 || depth > MAX_DEPTH) {
			tmt_buffer_add(out, json.bytes + at, key_end - at);
			at = key_end;
			continue;
		}
		size_t start = skip_space(json, colon + 1), end = skip_value(json, start);
		struct tmt_span key = { json.bytes + at + 1, key_end - at - 2 },
				value = { json.bytes + start, end - start },
				edited = edit(context, key, value);
		if (!edited.bytes) {
			at = remove_comma(out, json, end);
			continue;
		}
		tmt_buffer_add(out, json.bytes + at, start - at);
		if (edited.bytes != value.bytes)
			tmt_buffer_add_span(out, edited);
		at = edited.bytes == value.bytes ? start : end;
	}
}
