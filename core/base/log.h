/* The process's log: one line a message. The latest lines are kept for .meta/errors. */
#pragma once

#include "base/buffer.h"

enum tmt_severity {
	TMT_NOTICE, /* nothing is wrong, but the user should know what was chosen or done */
	TMT_WARNING,
	TMT_ERROR,
};

/* Receives each line, free of control characters, one call at a time. */
typedef void tmt_log_sink(enum tmt_severity severity, const char *line);

/* Without a sink, lines are only remembered. */
void tmt_log_set_sink(tmt_log_sink *sink);

/* Thread-safe. A line equal to the one before it is dropped, as the kernel retries failed reads. */
void tmt_log(enum tmt_severity severity, const char *format, ...) TMT_PRINTF(2, 3);

/* The same for what would otherwise be said at each look at a directory. The latest few thousand
 * such lines are not repeated. */
void tmt_log_once(enum tmt_severity severity, const char *format, ...) TMT_PRINTF(2, 3);

/* Logs "SUBJECT: WHAT: a, b, c", in as many lines as that takes. `names` holds tmt_spans. */
void tmt_log_names(enum tmt_severity severity, const char *subject, const char *what,
		   const struct tmt_buffer *names);

/* Appends the latest lines, oldest first. */
void tmt_log_recent(struct tmt_buffer *out);
