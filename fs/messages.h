/* Where the program's messages go: to stderr, and for a mount also to its log. */
#pragma once

#include "base/log.h"

enum { EXIT_USAGE = 2 }; /* beside EXIT_SUCCESS and EXIT_FAILURE */

/* The sink of tmt_log(). Writes a line that has no control characters, whatever its length. */
void messages_write(enum tmt_severity severity, const char *line);

/* Adds the file `path` or, if that is NULL and the mount will run in the background, syslog. */
int messages_open_log(const char *path, bool foreground, struct tmt_error *err);

/* Logs a failure, and returns the exit status for it. */
int messages_fail(const struct tmt_error *err);

/* The same for wrong usage of a command, or with NULL of the program. */
int messages_wrong_usage(const char *command, const struct tmt_error *err);

/* These write a command's result to stdout. A closed pipe ends the process in silence. */
int messages_output(struct tmt_span bytes, struct tmt_error *err);
int messages_output_buffer(const struct tmt_buffer *buffer, struct tmt_error *err);
