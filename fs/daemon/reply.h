/* Turns the results of calls into the tree into replies to the kernel. */
#pragma once

#include "daemon/filesystem.h"

/* How many seconds the kernel may cache an entry's size, mode and times. */
double timeout_of(const struct tmt_entry *entry);
struct fuse_entry_param entry_param_of(const struct tmt_entry *entry);

/* Replies with `rc`, which may be 0, and logs the explanation of a failure that has one. */
void reply_result(fuse_req_t req, fuse_ino_t ino, int rc, const struct tmt_error *err);

/* The same after a change to a file's bytes, whose failure may have changed its size back. */
void reply_change(fuse_req_t req, fuse_ino_t ino, int rc, const struct tmt_error *err);

/* Replies with `entry`, or with the failure `rc`. */
void reply_entry(fuse_req_t req, fuse_ino_t parent, int rc, const struct tmt_entry *entry,
		 const struct tmt_error *err);

/* Answers a read, without copying where that pays. If it fails, nothing has been replied. */
int reply_reading(fuse_req_t req, struct tmt_read_result *reading, struct tmt_error *err);
