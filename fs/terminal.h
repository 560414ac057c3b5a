/* Colour, and the one line at the foot of a terminal that is redrawn. */
#pragma once

#include "base/buffer.h"

enum style { STYLE_PLAIN, STYLE_BOLD, STYLE_RED, STYLE_GREEN, STYLE_YELLOW };

/* Whether `fd` is a terminal that understands escape sequences. */
bool terminal_is_capable(int fd);

/* What turns a style on, or with STYLE_PLAIN off; "" unless `fd` is such a terminal and NO_COLOR is
 * unset or empty. */
const char *terminal_style(int fd, enum style style);

/* The columns of the terminal on stderr. */
size_t terminal_width(void);

/* Shows a line on stderr until the next call, or with "" takes it away. Thread-safe. */
void terminal_set_status(const char *line);

/* Prints whole lines to stderr, above the status line. Thread-safe. */
void terminal_print(const char *format, ...) TMT_PRINTF(1, 2);

/* Takes the status line away from within a signal handler. */
void terminal_abandon_status(void);
