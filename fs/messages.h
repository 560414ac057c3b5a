/* Where the program's messages go: to stderr, and for a mount also to its log. */
#pragma once

#include "base/log.h"

void messages_to_stderr(void);

/* Adds the file `path` or, if that is NULL and the mount will run in the background, syslog. */
int messages_open_log(const char *path, bool foreground, struct tmt_error *err);

/* Logs a failure, and returns the exit status for it. */
int messages_fail(const struct tmt_error *err);

/* Writes a command's result to stdout. */
int messages_output(struct tmt_span bytes, struct tmt_error *err);
