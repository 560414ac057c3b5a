/* The transport for local files, and the lock that their writers take. */
#pragma once

#include "source/monitor.h"

/* From now on, refuses absolute paths that lead through this one, which has no links in it. Call
 * it before any thread is started. */
void tmt_file_keep_outside(const char *path);
int tmt_file_check_outside(const char *path, struct tmt_error *err);

/* Once sources hold half of the descriptors allowed, further ones keep none. */
int tmt_file_open(const char *path, struct tmt_source **out, struct tmt_error *err);

/* Reads a temporary file through a duplicate of `fd`. The source has no mtime or audience. */
int tmt_file_from_descriptor(int fd, const char *name, struct tmt_source **out,
			     struct tmt_error *err);

/* Opens for writing and takes the writer's lock, which lasts as long as the source. Waits briefly
 * for another writer, and for as long as it takes if that one is closing; then -EBUSY. */
int tmt_file_open_locked(const char *path, struct tmt_source **out, struct tmt_error *err);

/* Tells those who wait for the lock that it will be free soon. */
void tmt_file_announce_closing(struct tmt_source *source);

/* The rest take any source, and do nothing for one that is not a local file. */

bool tmt_file_is_local(struct tmt_source *source);

/* A new descriptor of the file, which the caller closes. -ENOTSUP if it is not local. */
int tmt_file_duplicate(struct tmt_source *source, struct tmt_error *err);

/* Whether another process holds the writer's lock. */
bool tmt_file_has_other_writer(struct tmt_source *source);

/* Whether the size or time differs from when the file was opened. */
bool tmt_file_stat_has_changed(struct tmt_source *source);

/* Whether its path names another file by now, or none, or the file has been written since. */
bool tmt_file_is_outdated(struct tmt_source *source);

/* A source's `stamp`, for a file with this status. */
uint64_t tmt_file_stamp(const struct stat *status);

/* What decides tmt_source_check(), or NULL. */
struct tmt_monitor *tmt_file_monitor(struct tmt_source *source);
