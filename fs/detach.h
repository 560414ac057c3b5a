/* Taking a mount away: at once, or for a confined daemon, by a process that was forked for that. */
#pragma once

#include "base/error.h"

/* Unless `lazily`, a mount that is in use stays. */
int detach(const char *path, bool lazily, struct tmt_error *err);

struct detacher {
	const char *mountpoint; /* borrowed */
	pid_t pid;		/* 0 until it is started */
	int socket;
};

/* Call it before any thread is started. The process does not outlive the caller. */
int detacher_start(struct detacher *detacher, const char *mountpoint, struct tmt_error *err);

/* Has the mount point detached lazily, if one of our mounts is on top there, and waits for that. */
void detacher_ask(const struct detacher *detacher);

/* Ends the process, which unmounts nothing unless it was asked. */
void detacher_stop(struct detacher *detacher);
