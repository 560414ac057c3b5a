/* The daemon: opens a source, gives up its privileges, and serves it through FUSE. */
#pragma once

#include "open/options.h"

struct daemon_settings {
	const char *source, *mountpoint; /* as the user gave them */
	const struct tmt_options *options;
	char *fuse_options;   /* a list for libfuse, or NULL */
	const char *log_path; /* NULL for syslog, or in the foreground for stderr alone */
	bool foreground;
	bool is_for_others; /* allow_other or allow_root */
	bool remount;
	bool is_unconfined;
};

/* Returns when the mount has ended and its changes are saved. Unless `foreground` is set it returns
 * in a child process, and the calling process exits once the mount serves. */
int daemon_run(const struct daemon_settings *settings, struct tmt_error *err);
