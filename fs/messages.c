#include "messages.h"

#include <stdio.h>
#include <syslog.h>

static FILE *log_file;
static bool uses_syslog;

static void write_line(enum tmt_severity severity, const char *line)
{
	const char *label = severity == TMT_WARNING ? "warning: " : "";
	fprintf(stderr, "tensormount: %s%s\n", label, line);
	if (uses_syslog)
		syslog(severity == TMT_WARNING ? LOG_WARNING : LOG_ERR, "%s", line);
	if (!log_file)
		return;
	char stamp[32];
	struct tm parts;
	time_t now = time(NULL);
	strftime(stamp, sizeof(stamp), "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &parts));
	fprintf(log_file, "%s tensormount[%d]: %s%s\n", stamp, (int)getpid(), label, line);
	fflush(log_file);
}

void messages_to_stderr(void)
{
	tmt_log_set_sink(write_line);
}

int messages_open_log(const char *path, bool foreground, struct tmt_error *err)
{
	if (path && !(log_file = fopen(path, "ae")))
		return tmt_fail_errno(err, "%s: cannot open the log", path);
	uses_syslog = !path && !foreground;
	if (uses_syslog)
		openlog("tensormount", LOG_PID, LOG_DAEMON);
	return 0;
}

int messages_fail(const struct tmt_error *err)
{
	tmt_log(TMT_ERROR, "%s", err->text);
	return EXIT_FAILURE;
}

int messages_output(struct tmt_span bytes, struct tmt_error *err)
{
	while (bytes.len > 0) {
		ssize_t wrote = TEMP_FAILURE_RETRY(write(STDOUT_FILENO, bytes.bytes, bytes.len));
		if (wrote < 0)
			return tmt_fail_errno(err, "cannot write the output");
		bytes = tmt_span_after(bytes, (size_t)wrote);
	}
	return 0;
}
