/* Colour, the size of the screen, and the one line at the foot of a terminal that is redrawn. */
#pragma once

#include "base/buffer.h"

enum style { STYLE_PLAIN, STYLE_BOLD, STYLE_RED, STYLE_GREEN, STYLE_YELLOW };

/* Whether `fd` is a terminal that understands escape sequences. */
bool terminal_is_capable(int fd);

/* Whether it is such a terminal, and NO_COLOR is unset or empty. */
bool terminal_has_colour(int fd);

/* What turns a style on, or with STYLE_PLAIN off; "" unless `fd` has colour. */
const char *terminal_style(int fd, enum style style);

/* Whether COLORTERM says that it takes any colour, rather than 256. */
bool terminal_has_true_colour(void);

/* Whether the locale's name says UTF-8. */
bool terminal_has_unicode(void);

struct screen {
	size_t columns, lines;
	bool is_terminal;
};

/* The room that stdout has: COLUMNS and LINES, else the terminal's size, else 80 by 40. */
struct screen terminal_screen(void);

/* The columns of the terminal on stderr. */
size_t terminal_width(void);

/* Shows a line on stderr until the next call, or with "" takes it away. Thread-safe. */
void terminal_set_status(const char *line);

/* Prints whole lines to stderr, above the status line. Thread-safe. */
void terminal_print(const char *format, ...) TMT_PRINTF(1, 2);

/* Takes the status line away from within a signal handler. */
void terminal_abandon_status(void);
