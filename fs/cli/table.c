#include "cli/table.h"

/* One very long name should not push every other row's columns off the screen. */
enum { MAX_PADDED_WIDTH = 80 };

void table_free(struct table *table)
{
	tmt_buffer_free(&table->cells);
	tmt_buffer_free(&table->styles);
}

void table_start(struct table *table, const char *const *headings)
{
	for (; headings[table->columns]; table->columns++) {
		const char *heading = headings[table->columns];
		bool is_right = heading[0] == '>';
		table->right_aligned |= (unsigned)is_right << table->columns;
		table_add(table, tmt_span_of(heading + is_right));
	}
	table_end_row(table, STYLE_BOLD);
}

void table_end_cell(struct table *table)
{
	size_t column = table->next_column++;
	assert(column < TABLE_MAX_COLUMNS);
	size_t width =
		tmt_utf8_width(tmt_span_after(tmt_buffer_span(&table->cells), table->cell_start));
	if (width <= MAX_PADDED_WIDTH)
		table->widths[column] = tmt_max(table->widths[column], width);
	tmt_buffer_add_byte(&table->cells, '\0');
	table->cell_start = table->cells.len;
}

void table_add(struct table *table, struct tmt_span text)
{
	tmt_buffer_add_escaped(&table->cells, text);
	table_end_cell(table);
}

void table_end_row(struct table *table, enum style style)
{
	while (table->next_column < table->columns)
		table_end_cell(table);
	table->next_column = 0;
	tmt_buffer_add_byte(&table->styles, style);
}

static void add_spaces(struct tmt_buffer *out, size_t count)
{
	char *room = tmt_buffer_extend(out, count);
	if (room)
		memset(room, ' ', count);
}

struct spacing {
	size_t gap; /* between columns */
	size_t first_width;
	bool breaks; /* after a first cell that is wider */
};

/* Returns where the next row starts. */
static const char *render_row(const struct table *table, const char *at, struct spacing spacing,
			      struct tmt_buffer *out)
{
	size_t owed = 0; /* spaces, which are written only if something follows them */
	for (size_t column = 0; column < table->columns; column++) {
		struct tmt_span cell = tmt_span_of(at);
		size_t width = column ? table->widths[column] : spacing.first_width;
		size_t own = tmt_utf8_width(cell), padding = width - tmt_min(own, width);
		bool is_right = table->right_aligned >> column & 1;
		at += cell.len + 1;
		owed += is_right ? padding : 0;
		if (cell.len > 0) {
			add_spaces(out, owed);
			tmt_buffer_add_span(out, cell);
			owed = 0;
		}
		if (column == 0 && spacing.breaks && own > width) {
			tmt_buffer_add_byte(out, '\n');
			padding = width;
		}
		owed += spacing.gap + (is_right ? 0 : padding);
	}
	return at;
}

/* Two spaces part the columns, or one if that helps the rows to fit the terminal. */
static struct spacing spacing_for(const struct table *table)
{
	struct screen screen = terminal_screen();
	struct spacing usual = { 2, table->widths[0], false };
	size_t gaps = table->columns - 1, rest = gaps;
	for (size_t column = 1; column < table->columns; column++)
		rest += table->widths[column];
	if (!screen.is_terminal || usual.first_width + rest + gaps <= screen.columns)
		return usual;
	if (usual.first_width + rest <= screen.columns)
		return (struct spacing){ 1, usual.first_width, false };
	if (table->may_break && rest <= screen.columns / 2)
		return (struct spacing){ 1, screen.columns - rest, true };
	return usual;
}

void table_render(const struct table *table, struct tmt_buffer *out)
{
	out->failed |= table->cells.failed || table->styles.failed;
	const char *at = table->cells.bytes;
	struct spacing spacing = spacing_for(table);
	for (size_t row = 0; !out->failed && row < table->styles.len; row++) {
		enum style style = (enum style)table->styles.bytes[row];
		if (style != STYLE_PLAIN)
			tmt_buffer_add_string(out, terminal_style(STDOUT_FILENO, style));
		at = render_row(table, at, spacing, out);
		if (style != STYLE_PLAIN)
			tmt_buffer_add_string(out, terminal_style(STDOUT_FILENO, STYLE_PLAIN));
		tmt_buffer_add_byte(out, '\n');
	}
}
