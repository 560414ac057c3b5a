/* Commits the whole rows of logs that stay open. A log is a tensor whose shape starts with -1. */
#pragma once

#include "tree/tree.h"

/* A forked child closes the descriptors that it inherits, at any moment and so in the middle of a
 * row. These two tell such a close from the writer's own. `thread` is any number that stands for
 * the caller. The second is tmt_handle_flush(), except that it leaves a log's incomplete row
 * pending unless the last write came from the same thread. */
void tmt_handle_note_writer(struct tmt_handle *handle, uint64_t thread);
int tmt_handle_flush_by(struct tmt_handle *handle, uint64_t thread, struct tmt_error *err);

/* The rest are for the tree's own files. They are called without a lock, and do nothing for a
 * read-only tree. */

/* Starts the thread that tmt_content_write() asks for such commits. */
int tmt_logs_start(struct tmt_tree *tree, struct tmt_error *err);

/* Ends it. What is pending stays so. May be repeated. */
void tmt_logs_stop(struct tmt_tree *tree);

/* Commits them now. A failure is logged, and reaches the writers at their next write or close. */
void tmt_logs_commit(struct tmt_tree *tree);
