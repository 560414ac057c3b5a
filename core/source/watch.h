/* Counts what programs on this machine do to a file, as inotify reports it. Thread-safe. */
#pragma once

#include "base/util.h"

struct tmt_watch;

struct tmt_watch_counts {
	uint64_t writes;   /* and truncations */
	uint64_t closes;   /* by those who could have written through a mapping */
	uint64_t metadata; /* changes of name, mode, owner, links, xattrs or times */
};

/* Until this is called nothing is watched. Watching tells a write whose mtime was put back from a
 * rename or chmod, but delays the exit by some milliseconds, so only a daemon does it. Call it
 * before any thread is started. */
void tmt_watch_enable(void);
bool tmt_watch_is_enabled(void);

/* NULL if the file cannot be watched, as when a limit has been reached. */
struct tmt_watch *tmt_watch_new(int fd);

/* These take NULL too, whose counts stay 0. A count rises before the call that it counts returns,
 * but several calls may be counted as one. */
struct tmt_watch_counts tmt_watch_poll(struct tmt_watch *watch);
void tmt_watch_free(struct tmt_watch *watch);
