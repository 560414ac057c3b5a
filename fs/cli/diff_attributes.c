#include "cli/diff_attributes.h"

#include "base/json.h"
#include "cli/report.h"

/* In bytes: how much of a value is shown, and how much of that precedes the first difference. */
enum { EXCERPT = 40, LEAD = 12 };

static const char *status_of(const struct tmt_attribute_difference *difference)
{
	return !difference->a.bytes ? "added" : !difference->b.bytes ? "removed" : "changed";
}

/* A tensor's attribute is shown as NAME/KEY. */
static void add_key(struct tmt_buffer *out, const struct tmt_attribute_difference *difference)
{
	if (difference->tensor) {
		tmt_buffer_add_span(out, difference->tensor->name);
		tmt_buffer_add_byte(out, '/');
	}
	tmt_buffer_add_span(out, difference->key);
}

void diff_attribute_add_json(struct tmt_buffer *json,
			     const struct tmt_attribute_difference *difference)
{
	TMT_BUFFER(key);
	add_key(&key, difference);
	json->failed |= key.failed;
	report_open(json, NULL, '{');
	report_span(json, "key", tmt_buffer_span(&key));
	report_string(json, "status", status_of(difference));
	report_item(json, "a", difference->a);
	report_item(json, "b", difference->b);
	report_close(json, '}');
}

void diff_attribute_start_table(struct table *table)
{
	static const char *const headings[] = { "STATUS", "ATTRIBUTE", "VALUE", NULL };
	table_start(table, headings);
}

/* Moves an offset back to the start of a UTF-8 character. */
static size_t character_start(struct tmt_span text, size_t at)
{
	while (at > 0 && at < text.len && (text.bytes[at] & 0xc0) == 0x80)
		at--;
	return tmt_min(at, text.len);
}

static void add_excerpt(struct tmt_buffer *out, struct tmt_span text, size_t difference_at)
{
	bool is_cut = text.len > EXCERPT && difference_at > LEAD;
	size_t start = is_cut ? character_start(text, difference_at - LEAD) : 0;
	size_t end = character_start(text, start + EXCERPT);
	tmt_buffer_add_string(out, start > 0 ? "..." : "");
	tmt_buffer_add_escaped(out, (struct tmt_span){ text.bytes + start, end - start });
	tmt_buffer_add_string(out, end < text.len ? "..." : "");
}

/* One value, or both, as JSON. */
static void add_values(struct tmt_buffer *out, struct tmt_span a, struct tmt_span b)
{
	TMT_BUFFER(first);
	TMT_BUFFER(second);
	tmt_json_add_cbor(&first, a.bytes ? a : b);
	if (a.bytes && b.bytes)
		tmt_json_add_cbor(&second, b);
	size_t at = 0;
	while (at < first.len && at < second.len && first.bytes[at] == second.bytes[at])
		at++;
	add_excerpt(out, tmt_buffer_span(&first), at);
	if (second.len > 0) {
		tmt_buffer_add_string(out, " -> ");
		add_excerpt(out, tmt_buffer_span(&second), at);
	}
	out->failed |= first.failed || second.failed;
}

void diff_attribute_add_row(struct table *table, const struct tmt_attribute_difference *difference)
{
	TMT_BUFFER(key);
	add_key(&key, difference);
	table->cells.failed |= key.failed;
	table_add(table, tmt_span_of(status_of(difference)));
	table_add(table, tmt_buffer_span(&key));

	struct tmt_member_difference first;
	uint64_t members = tmt_attribute_members_diff(difference->a, difference->b, &first);
	if (members > 0) {
		tmt_buffer_printf(&table->cells, "[%" PRIu64 "] ", first.index);
		add_values(&table->cells, first.a, first.b);
		tmt_buffer_printf(&table->cells, " (%" PRIu64 " of %" PRIu64 ")", members,
				  tmt_cbor_count(difference->a));
	} else {
		add_values(&table->cells, difference->a, difference->b);
	}
	table_end_row(table, !difference->a.bytes ? STYLE_GREEN :
			     !difference->b.bytes ? STYLE_RED :
						    STYLE_YELLOW);
}
