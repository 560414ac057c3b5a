#include "messages.h"

#include "terminal.h"

#include <signal.h>
#include <stdio.h>
#include <syslog.h>

static FILE *log_file;
static bool uses_syslog;

void messages_write(enum tmt_severity severity, const char *line)
{
	static const struct {
		const char *label;
		enum style style;
		int priority;
	} severities[] = {
		[TMT_NOTICE] = { "", STYLE_PLAIN, LOG_NOTICE },
		[TMT_WARNING] = { "warning: ", STYLE_YELLOW, LOG_WARNING },
		[TMT_ERROR] = { "", STYLE_RED, LOG_ERR },
	};
	const char *label = severities[severity].label;
	terminal_print("%stensormount:%s %s%s\n",
		       terminal_style(STDERR_FILENO, severities[severity].style),
		       terminal_style(STDERR_FILENO, STYLE_PLAIN), label, line);
	if (uses_syslog)
		syslog(severities[severity].priority, "%s", line);
	if (!log_file)
		return;
	char stamp[32];
	struct tm parts;
	time_t now = time(NULL);
	strftime(stamp, sizeof(stamp), "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &parts));
	fprintf(log_file, "%s tensormount[%d]: %s%s\n", stamp, (int)getpid(), label, line);
	fflush(log_file);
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

int messages_wrong_usage(const char *command, const struct tmt_error *err)
{
	bool is_question = tmt_span_ends(tmt_span_of(err->text), "?");
	tmt_log(TMT_ERROR, "%s%s 'tensormount %s%s--help'", err->text,
		is_question ? " See" : "; see", command ?: "", command ? " " : "");
	return EXIT_USAGE;
}

int messages_output_buffer(const struct tmt_buffer *buffer, struct tmt_error *err)
{
	TMT_TRY(tmt_buffer_check(buffer, err));
	return messages_output(tmt_buffer_span(buffer), err);
}

int messages_output(struct tmt_span bytes, struct tmt_error *err)
{
	while (bytes.len > 0) {
		ssize_t wrote = TEMP_FAILURE_RETRY(write(STDOUT_FILENO, bytes.bytes, bytes.len));
		/* End by SIGPIPE even if our parent left that signal ignored. */
		if (wrote < 0 && errno == EPIPE && signal(SIGPIPE, SIG_DFL) != SIG_ERR)
			raise(SIGPIPE);
		if (wrote < 0)
			return tmt_fail_errno(err, "cannot write the output");
		bytes = tmt_span_after(bytes, (size_t)wrote);
	}
	return 0;
}
