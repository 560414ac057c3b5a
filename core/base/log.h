/* The process's log: one line a message. The latest lines are kept for .meta/errors. */
#pragma once

#include "base/buffer.h"

enum tmt_severity { TMT_WARNING, TMT_ERROR };

/* Receives each line, free of control characters, one call at a time. */
typedef void tmt_log_sink(enum tmt_severity severity, const char *line);

/* Without a sink, lines are only remembered. */
void tmt_log_set_sink(tmt_log_sink *sink);

/* Thread-safe. A line equal to the one before it is dropped, as the kernel retries failed reads. */
void tmt_log(enum tmt_severity severity, const char *format, ...) TMT_PRINTF(2, 3);

/* Appends the latest lines, oldest first. */
void tmt_log_recent(struct tmt_buffer *out);
