#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

enum { LINES_KEPT = 64, LINE_MAX_BYTES = 1200 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tmt_log_sink *current_sink;
static char lines[LINES_KEPT][LINE_MAX_BYTES];
static size_t line_count;

void tmt_log_set_sink(tmt_log_sink *sink)
{
	TMT_LOCKED(&lock);
	current_sink = sink;
}

static void mask_unprintable(char *line)
{
	size_t total = strlen(line);
	for (size_t at = 0; at < total;) {
		size_t len = tmt_utf8_printable_len((struct tmt_span){ line + at, total - at });
		if (len == 0)
			line[at++] = '?';
		at += len;
	}
}

void tmt_log(enum tmt_severity severity, const char *format, ...)
{
	char line[LINE_MAX_BYTES] = "";
	va_list args;
	va_start(args, format);
	vsnprintf(line, sizeof(line), format, args);
	va_end(args);
	mask_unprintable(line);

	TMT_LOCKED(&lock);
	if (line_count > 0 && strcmp(lines[(line_count - 1) % LINES_KEPT], line) == 0)
		return;
	memcpy(lines[line_count++ % LINES_KEPT], line, sizeof(line));
	if (current_sink)
		current_sink(severity, line);
}

void tmt_log_recent(struct tmt_buffer *out)
{
	TMT_LOCKED(&lock);
	for (size_t i = line_count - tmt_min(line_count, LINES_KEPT); i < line_count; i++)
		tmt_buffer_printf(out, "%s\n", lines[i % LINES_KEPT]);
}
