#include "base/log.h"

#include "base/digest.h"

#include <stdarg.h>
#include <stdio.h>

enum { LINES_KEPT = 64, LINE_MAX_BYTES = 1200, HASHES_KEPT = 4096, NAMES_PER_LINE_BYTES = 400 };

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

/* Needs the lock. */
static bool was_said(const char *line)
{
	static uint64_t hashes[HASHES_KEPT];
	uint64_t hash = tmt_hash(line, strlen(line), 0), before = hashes[hash % HASHES_KEPT];
	hashes[hash % HASHES_KEPT] = hash;
	return before == hash;
}

TMT_PRINTF(3, 0)
static void add_line(enum tmt_severity severity, bool only_once, const char *format, va_list args)
{
	char line[LINE_MAX_BYTES] = "";
	vsnprintf(line, sizeof(line), format, args);
	mask_unprintable(line);

	TMT_LOCKED(&lock);
	if (only_once && was_said(line))
		return;
	if (line_count > 0 && strcmp(lines[(line_count - 1) % LINES_KEPT], line) == 0)
		return;
	memcpy(lines[line_count++ % LINES_KEPT], line, sizeof(line));
	if (current_sink)
		current_sink(severity, line);
}

void tmt_log(enum tmt_severity severity, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	add_line(severity, false, format, args);
	va_end(args);
}

void tmt_log_once(enum tmt_severity severity, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	add_line(severity, true, format, args);
	va_end(args);
}

void tmt_log_names(enum tmt_severity severity, const char *subject, const char *what,
		   const struct tmt_buffer *names)
{
	TMT_BUFFER(line);
	size_t left = TMT_ITEM_COUNT(names, struct tmt_span);
	TMT_FOR_ITEMS(const struct tmt_span, name, names) {
		tmt_buffer_printf(&line, "%s%s", line.len ? ", " : "", TMT_SHOW(*name));
		if (--left > 0 && line.len < NAMES_PER_LINE_BYTES)
			continue;
		tmt_log(severity, "%s: %s: %s", subject, what, tmt_buffer_string(&line));
		line.len = 0;
	}
}

void tmt_log_recent(struct tmt_buffer *out)
{
	TMT_LOCKED(&lock);
	for (size_t i = line_count - tmt_min(line_count, LINES_KEPT); i < line_count; i++)
		tmt_buffer_printf(out, "%s\n", lines[i % LINES_KEPT]);
}
