#include "terminal.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/ioctl.h>

#define ERASE_LINE "\r\033[K"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool shows_status;

bool terminal_is_capable(int fd)
{
	const char *kind = getenv("TERM");
	return kind && strcmp(kind, "dumb") != 0 && isatty(fd);
}

bool terminal_has_colour(int fd)
{
	const char *refusal = getenv("NO_COLOR");
	return !(refusal && *refusal) && terminal_is_capable(fd);
}

const char *terminal_style(int fd, enum style style)
{
	static const char *const sequences[] = {
		[STYLE_PLAIN] = "\033[0m",  [STYLE_BOLD] = "\033[1m",	 [STYLE_RED] = "\033[31m",
		[STYLE_GREEN] = "\033[32m", [STYLE_YELLOW] = "\033[33m",
	};
	return terminal_has_colour(fd) ? sequences[style] : "";
}

bool terminal_has_true_colour(void)
{
	const char *depth = getenv("COLORTERM") ?: "";
	return strcmp(depth, "truecolor") == 0 || strcmp(depth, "24bit") == 0;
}

bool terminal_has_unicode(void)
{
	const char *locale = "";
	for (const char *const *name = TMT_WORDS("LC_ALL", "LC_CTYPE", "LANG"); *name && !*locale;
	     name++)
		locale = getenv(*name) ?: "";
	return strcasestr(locale, "UTF-8") || strcasestr(locale, "UTF8");
}

static size_t extent(const char *variable, size_t reported, size_t usual)
{
	enum { MOST = 1000 };
	uint64_t given;
	if (tmt_span_to_u64(tmt_span_of(getenv(variable) ?: ""), &given) && given > 0)
		return tmt_min(given, MOST);
	return tmt_min(reported ?: usual, MOST);
}

struct screen terminal_screen(void)
{
	struct winsize size = { 0 };
	bool is_terminal = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0;
	return (struct screen){ extent("COLUMNS", size.ws_col, 80),
				extent("LINES", size.ws_row, is_terminal ? 24 : 40), is_terminal };
}

size_t terminal_width(void)
{
	struct winsize size;
	return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void terminal_set_status(const char *line)
{
	TMT_LOCKED(&lock);
	if (atomic_exchange(&shows_status, *line != '\0') || *line)
		fprintf(stderr, ERASE_LINE "%s", line);
}

void terminal_print(const char *format, ...)
{
	TMT_LOCKED(&lock);
	if (atomic_exchange(&shows_status, false))
		fputs(ERASE_LINE, stderr);
	va_list args;
	va_start(args, format);
	vfprintf(stderr, format, args);
	va_end(args);
}

void terminal_abandon_status(void)
{
	if (shows_status)
		shows_status = write(STDERR_FILENO, ERASE_LINE, sizeof(ERASE_LINE) - 1) < 0;
}
