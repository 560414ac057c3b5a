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

const char *terminal_style(int fd, enum style style)
{
	static const char *const sequences[] = {
		[STYLE_PLAIN] = "\033[0m",  [STYLE_BOLD] = "\033[1m",	 [STYLE_RED] = "\033[31m",
		[STYLE_GREEN] = "\033[32m", [STYLE_YELLOW] = "\033[33m",
	};
	const char *refusal = getenv("NO_COLOR");
	return (refusal && *refusal) || !terminal_is_capable(fd) ? "" : sequences[style];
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
