/* A bar on stderr, if that is a terminal and the work turns out to be long. */
#pragma once

#include "batch/batch.h"

struct progress_bar {
	struct tmt_progress progress; /* for the work to advance */
	const char *label;
	bool is_running;
	int stop_pipe[2];
	pthread_t thread;
};

/* `bar` must be zeroed. From now on a fatal signal first removes it and any half-written file. */
void progress_bar_start(struct progress_bar *bar, const char *label);

/* Gives SIGHUP, SIGINT and SIGTERM another handler, as sigaction() does, unless they are ignored.
 */
void catch_fatal_signals(void (*handler)(int number), int flags);

/* Erases it. May be called again. */
void progress_bar_stop(struct progress_bar *bar);

#define PROGRESS_BAR(name, label)                                                                  \
	TMT_CLEANUP(progress_bar_stop) struct progress_bar name = { 0 };                           \
	progress_bar_start(&(name), (label))
