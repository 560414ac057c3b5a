/* Text in aligned columns. */
#pragma once

#include "terminal.h"

enum { TABLE_MAX_COLUMNS = 10 };

struct table {
	size_t columns;
	/* On a terminal, a first cell that leaves no room for the rest gets a line of its own. */
	bool may_break;
	unsigned right_aligned; /* a bit for each column */
	size_t widths[TABLE_MAX_COLUMNS];
	struct tmt_buffer cells;  /* row after row, each with a NUL behind it */
	struct tmt_buffer styles; /* a byte for each row */
	size_t cell_start, next_column;
};

void table_free(struct table *table);

/* `table` must be zeroed. `headings` ends with NULL; one that starts with '>' is of a column that
 * is aligned to the right. */
void table_start(struct table *table, const char *const *headings);

/* Ends the cell whose text has been added to `cells`. */
void table_end_cell(struct table *table);

/* Adds a cell of formatted text, which is not escaped. */
#define table_printf(table, ...)                                                                   \
	(tmt_buffer_printf(&(table)->cells, __VA_ARGS__), table_end_cell(table))

/* Adds a cell, escaped. */
void table_add(struct table *table, struct tmt_span text);

/* Leaves the rest of the row empty. Every row has to be ended. */
void table_end_row(struct table *table, enum style style);

/* Adds the lines, styled if stdout takes that. */
void table_render(const struct table *table, struct tmt_buffer *out);
