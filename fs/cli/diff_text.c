/* What diff prints for people: tables of tensors, attributes and files, and a line of totals. */
#include "base/json.h"
#include "cli/diff.h"
#include "cli/report.h"

#include <math.h>
#include <sys/ioctl.h>

/* In bytes: how much of a value is shown, and how much of that precedes the first difference. */
enum { EXCERPT = 40, LEAD = 12 };
/* The lines of a screen that are not rows: the command, the headings, two of totals, the prompt. */
enum { OTHER_LINES = 5, FEWEST_ROWS = 10 };

enum column { STATUS, NAME, DTYPE, SHAPE, DIFFERING, MAX, RMS, RELATIVE, COSINE, NOTE, COLUMNS };

static const enum style styles[DIFF_STATUSES] = {
	[DIFF_ADDED] = STYLE_GREEN,
	[DIFF_REMOVED] = STYLE_RED,
	[DIFF_CHANGED] = STYLE_YELLOW,
	[DIFF_UNREADABLE] = STYLE_RED,
};

static void add_path(struct tmt_buffer *out, struct tmt_span file, struct tmt_span name)
{
	if (file.bytes) {
		tmt_buffer_add_escaped(out, file);
		tmt_buffer_add_byte(out, '/');
	}
	tmt_buffer_add_escaped(out, name);
}

static void add_type(struct tmt_buffer *out, const struct tmt_tensor *tensor)
{
	tmt_buffer_add_escaped(out, report_type_of(tensor));
}

/* Describes the tensor, as "A -> B" if it has one of these `changes`. */
static void add_change(struct tmt_buffer *out, const struct tmt_difference *difference,
		       unsigned changes,
		       void (*describe)(struct tmt_buffer *out, const struct tmt_tensor *tensor))
{
	describe(out, tmt_pair_first(difference->pair)->tensor);
	if (difference->changes & changes) {
		tmt_buffer_add_string(out, " -> ");
		describe(out, difference->pair->sides[TMT_SIDE_B].tensor);
	}
}

static void add_figure(struct tmt_buffer *out, const struct tmt_distance *distance,
		       enum column column)
{
	double relative = tmt_distance_relative(distance), cosine = tmt_distance_cosine(distance);
	if (column == DIFFERING)
		tmt_buffer_printf(out, "%" PRIu64 " of %" PRIu64, distance->differing,
				  distance->count);
	else if (column == MAX || column == RMS)
		tmt_buffer_printf(out, "%.5g",
				  column == MAX ? distance->largest : tmt_distance_rms(distance));
	else if (column == RELATIVE && !isnan(relative))
		tmt_buffer_printf(out, relative > 0 && relative < 1000 ? "%#.4g" : "%.4g",
				  relative);
	else if (column == COSINE && !isnan(cosine))
		tmt_buffer_printf(out, "%.6f", cosine);
	else if (column != NOTE)
		tmt_buffer_add_byte(out, '-');
	else if (distance->nonfinite > 0)
		tmt_buffer_printf(out, "%" PRIu64 " with NaN or infinity", distance->nonfinite);
}

static void add_cell(struct tmt_buffer *out, const struct tmt_difference *difference,
		     enum column column)
{
	const struct tmt_diff_entry *entry = tmt_pair_first(difference->pair);
	if (column == STATUS)
		tmt_buffer_add_string(out, diff_status_word(diff_status_of(difference)));
	else if (column == NAME)
		add_path(out, entry->container->file, entry->name);
	else if (column == DTYPE)
		add_change(out, difference, TMT_CHANGED_DTYPE | TMT_CHANGED_LAYOUT, add_type);
	else if (column == SHAPE)
		add_change(out, difference, TMT_CHANGED_SHAPE, tmt_tensor_add_shape);
	else if (difference->has_distance)
		add_figure(out, &difference->distance, column);
	else if (column == DIFFERING && difference->changes & TMT_CHANGED_BYTES)
		tmt_buffer_add_string(out, "its bytes");
}

/* The tensors that differ, up to a number of them. */
struct listing {
	struct table table;
	unsigned hidden; /* a bit for each column that is left out */
	unsigned needed; /* and for each without which a row would not say what changed */
	size_t rows, left_out, left_out_nonfinite;
};

static unsigned columns_needed_by(const struct tmt_difference *difference)
{
	unsigned changes = difference->changes;
	bool is_retyped = changes & (TMT_CHANGED_DTYPE | TMT_CHANGED_LAYOUT);
	return (diff_status_of(difference) != DIFF_CHANGED) << STATUS |
	       (is_retyped && !(changes & TMT_CHANGED_VALUES)) << DTYPE |
	       !!(changes & TMT_CHANGED_SHAPE) << SHAPE |
	       !!(changes & TMT_CHANGED_BYTES) << DIFFERING;
}

static void list_tensors(struct listing *listing, const struct tmt_diff *diff, size_t most_rows,
			 unsigned hidden)
{
	static const char *const all[COLUMNS] = { "STATUS",	"NAME", "DTYPE", "SHAPE",
						  ">DIFFERING", ">MAX", ">RMS",	 ">RELATIVE",
						  ">COSINE",	"" };
	const char *headings[COLUMNS + 1] = { 0 };
	for (size_t column = 0, count = 0; column < COLUMNS; column++)
		if (!(hidden >> column & 1))
			headings[count++] = all[column];
	table_free(&listing->table);
	*listing = (struct listing){ .hidden = hidden };
	table_start(&listing->table, headings);
	TMT_FOR_ITEMS(struct tmt_difference, difference, &diff->tensors) {
		if (diff_status_of(difference) == DIFF_EQUAL)
			continue;
		if (listing->rows == most_rows) {
			listing->left_out++;
			listing->left_out_nonfinite += difference->distance.nonfinite > 0;
			continue;
		}
		listing->rows++;
		listing->needed |= columns_needed_by(difference);
		for (enum column column = 0; column < COLUMNS; column++)
			if (!(hidden >> column & 1)) {
				add_cell(&listing->table.cells, difference, column);
				table_end_cell(&listing->table);
			}
		table_end_row(&listing->table, styles[diff_status_of(difference)]);
	}
}

static size_t width_of(const struct table *table)
{
	size_t width = 0;
	TMT_FOR_EACH(column, table->widths, table->columns)
		width += *column > 0 ? *column + (width > 0 ? 2 : 0) : 0;
	return width;
}

/* Returns the number of rows. */
static size_t add_tensors(struct tmt_buffer *out, const struct tmt_diff *diff, size_t most_rows,
			  size_t width)
{
	static const enum column least_needed_first[] = { SHAPE, DIFFERING, RMS,   STATUS,
							  MAX,	 DTYPE,	    COSINE };
	struct listing listing = { 0 };
	list_tensors(&listing, diff, most_rows, 0);
	TMT_FOR_ARRAY(column, least_needed_first)
		if (width_of(&listing.table) > width && !(listing.needed >> *column & 1))
			list_tensors(&listing, diff, most_rows, listing.hidden | 1U << *column);
	if (listing.rows > 0)
		table_render(&listing.table, out);
	table_free(&listing.table);
	if (listing.left_out == 0)
		return listing.rows;
	tmt_buffer_printf(out, "and %zu more", listing.left_out);
	if (listing.left_out_nonfinite > 0)
		tmt_buffer_printf(out, ", %zu of them with NaN or infinity",
				  listing.left_out_nonfinite);
	tmt_buffer_add_string(out, "; a pipe gets them all\n");
	return listing.rows;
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

/* Shows long values only around their first difference. */
static void add_attribute_values(struct tmt_buffer *out, struct tmt_span a, struct tmt_span b)
{
	struct tmt_member_difference first;
	uint64_t members = tmt_attribute_members_diff(a, b, &first);
	if (members > 0) {
		tmt_buffer_printf(out, "[%" PRIu64 "] ", first.index);
		add_values(out, first.a, first.b);
		tmt_buffer_printf(out, " (%" PRIu64 " of %" PRIu64 ")", members, tmt_cbor_count(a));
	} else {
		add_values(out, a, b);
	}
}

static void add_table(struct tmt_buffer *out, const struct table *table)
{
	tmt_buffer_add_string(out, out->len > 0 ? "\n" : "");
	table_render(table, out);
}

static void add_attributes(struct tmt_buffer *out, const struct tmt_diff *diff)
{
	TMT_CLEANUP(table_free) struct table table = { 0 };
	table_start(&table, TMT_WORDS("STATUS", "ATTRIBUTE", "VALUE"));
	TMT_FOR_ITEMS(struct tmt_changed_attribute, attribute, &diff->attributes) {
		enum diff_status status =
			diff_status_by_sides(attribute->a.bytes, attribute->b.bytes);
		table_add(&table, tmt_span_of(diff_status_word(status)));
		add_path(&table.cells, attribute->file, attribute->key);
		table_end_cell(&table);
		add_attribute_values(&table.cells, attribute->a, attribute->b);
		table_end_row(&table, styles[status]);
	}
	add_table(out, &table);
}

static void add_files(struct tmt_buffer *out, const struct tmt_diff *diff)
{
	TMT_CLEANUP(table_free) struct table table = { 0 };
	table_start(&table, TMT_WORDS("STATUS", diff->sides.by_file ? "FILE" : "SIDE FILE"));
	TMT_FOR_ITEMS(struct tmt_changed_file, file, &diff->files) {
		enum diff_status status =
			diff_status_by_sides(file->is_in[TMT_SIDE_A], file->is_in[TMT_SIDE_B]);
		table_add(&table, tmt_span_of(diff_status_word(status)));
		table_add(&table, file->name);
		table_end_row(&table, styles[status]);
	}
	add_table(out, &table);
}

static void add_total(struct tmt_buffer *out, size_t count, const char *noun)
{
	if (count == 0)
		return;
	tmt_buffer_add_string(out, "; ");
	report_add_counted(out, count, noun);
	tmt_buffer_add_string(out, count == 1 ? " differs" : " differ");
}

void diff_add_text(struct tmt_buffer *out, const struct tmt_diff *diff,
		   const struct diff_summary *summary, bool is_sorted)
{
	struct winsize screen;
	size_t width = SIZE_MAX, most_rows = SIZE_MAX;
	if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &screen) == 0) {
		width = screen.ws_col ?: SIZE_MAX;
		if (is_sorted && screen.ws_row > 0)
			most_rows = tmt_max(screen.ws_row, FEWEST_ROWS + OTHER_LINES) - OTHER_LINES;
	}
	size_t rows = add_tensors(out, diff, most_rows, width);
	size_t attributes = TMT_ITEM_COUNT(&diff->attributes, struct tmt_changed_attribute);
	size_t files = TMT_ITEM_COUNT(&diff->files, struct tmt_changed_file);
	/* Each table has a heading and an empty line. The totals still count what does not fit. */
	bool has_room = rows == 0 || rows + attributes + files + 4 <= most_rows;
	if (attributes > 0 && has_room)
		add_attributes(out, diff);
	if (files > 0 && has_room)
		add_files(out, diff);
	for (enum diff_status status = 0; status < DIFF_EQUAL; status++)
		if (summary->counts[status] > 0)
			tmt_buffer_printf(out, "%zu %s, ", summary->counts[status],
					  diff_status_word(status));
	if (summary->lost > 0)
		tmt_buffer_printf(out, "%zu skipped, ", summary->lost);
	tmt_buffer_printf(out, "%zu equal", summary->counts[DIFF_EQUAL]);
	add_total(out, attributes, "attribute");
	add_total(out, files, diff->sides.by_file ? "file" : "side file");
	tmt_buffer_add_byte(out, '\n');
}
