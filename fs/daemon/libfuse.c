#include "daemon/libfuse.h"

#include "base/log.h"

#include <stdio.h>

TMT_PRINTF(2, 0)
static void log_for_libfuse(enum fuse_log_level level, const char *format, va_list args)
{
	char line[1024];
	vsnprintf(line, sizeof(line), format, args);
	if (level > FUSE_LOG_WARNING)
		fputs(line, stderr);
	else
		tmt_log(TMT_ERROR, "%.*s", (int)strcspn(line, "\n"), line);
}

struct fuse_session *libfuse_new_session(const char *options,
					 const struct fuse_lowlevel_ops *handlers, void *user_data)
{
	char fixed[128];
	snprintf(fixed, sizeof(fixed),
		 "-osubtype=tensormount,default_permissions,nodev,nosuid,max_read=%zu", MAX_READ);
	char *arguments[] = { (char[]){ "tensormount" }, fixed, (char[]){ "-o" }, (char *)options,
			      NULL };
	struct fuse_args args = FUSE_ARGS_INIT(options ? 4 : 2, arguments);
	fuse_set_log_func(log_for_libfuse);
	struct fuse_session *session =
		fuse_session_new(&args, handlers, sizeof(*handlers), user_data);
	fuse_opt_free_args(&args);
	return session;
}
