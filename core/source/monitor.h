/* Decides whether a local file still has the bytes that it had when it was opened.
 *
 * It has if its size, mtime and ctime are the same. Otherwise:
 *
 *  - A new ctime alone is harmless if a rename, link or chmod explains it, but not if the file was
 *    written and its mtime put back.
 *  - A file that allows appends may grow, or be written by the holder of its lock, as long as the
 *    guarded ranges keep their bytes.
 *  - A file that this process writes must keep the size and the mark that it was left with, and
 *    must not be written while this process writes nothing.
 *
 * Thread-safe, except where noted. */
#pragma once

#include "base/span.h"
#include "source/source.h"

struct tmt_monitor;

/* For a source that was opened as `fd`, with `status`. NULL without memory. */
struct tmt_monitor *tmt_monitor_new(struct tmt_source *source, int fd, const struct stat *status,
				    bool holds_lock);
void tmt_monitor_free(struct tmt_monitor *monitor); /* takes NULL too */

/* As tmt_source_check(). `fd` is any descriptor of the file. */
int tmt_monitor_check(struct tmt_monitor *monitor, int fd, struct tmt_error *err);

/* Whether another process holds the writer's lock. */
bool tmt_monitor_sees_writer(const struct tmt_monitor *monitor, int fd);

/* A format's own test of a file that seems to have been appended to. */
struct tmt_append_test {
	/* 1 if it was, 0 if it was overwritten, or a negative errno if that cannot be told now. */
	int (*run)(const struct tmt_append_test *test, int fd, struct tmt_error *err);
};

/* Call these two before the source is shared. The first lets the file grow; `test` may be NULL, and
 * the monitor will free() it. The second guards a range that no append may change. */
void tmt_monitor_allow_appends(struct tmt_monitor *monitor, struct tmt_append_test *test);
int tmt_monitor_guard(struct tmt_monitor *monitor, uint64_t offset, uint64_t len,
		      struct tmt_error *err);

/* The holder of the lock calls these two around each change to the file's size or end; checks wait
 * meanwhile. The first fails, and then needs no second, if the file has changed or is not of
 * `size` bytes. `mark` is bytes at `offset` that no other file has there, or is empty. */
int tmt_monitor_begin_write(struct tmt_monitor *monitor, uint64_t size, struct tmt_error *err);
void tmt_monitor_end_write(struct tmt_monitor *monitor, struct tmt_span mark, uint64_t offset);

/* For the holder of the lock, when the file's bytes are back to what they were at opening. Tells
 * the monitors of its readers so. */
void tmt_monitor_announce_undone(const struct tmt_monitor *monitor);
