/* What info, verify, stats and diff print: JSON in the manner of .meta/index.json, with a tensor to
 * a line, and the cells that their tables share. tensormount(1) gives the fields. */
#pragma once

#include "batch/batch.h"
#include "cli/invocation.h"
#include "cli/table.h"

/* A NULL key is for a member of a list. Each of these adds the comma that is needed before it. */
void report_open(struct tmt_buffer *out, const char *key, char bracket);
void report_close(struct tmt_buffer *out, char bracket);
void report_null(struct tmt_buffer *out, const char *key);
void report_bool(struct tmt_buffer *out, const char *key, bool value);
void report_count(struct tmt_buffer *out, const char *key, uint64_t value);
void report_number(struct tmt_buffer *out, const char *key, double value);
void report_span(struct tmt_buffer *out, const char *key, struct tmt_span text); /* or null */
void report_string(struct tmt_buffer *out, const char *key, const char *text);	 /* or null */
void report_item(struct tmt_buffer *out, const char *key, struct tmt_span cbor); /* or null */

/* Adds and closes a list that was opened and filled in a buffer of its own. */
void report_list(struct tmt_buffer *out, const char *key, const struct tmt_buffer *list);

/* Adds "dtype", "shape" and "layout". */
void report_type_fields(struct tmt_buffer *out, const struct tmt_tensor *tensor);

/* Opens the object of a selected tensor, with its "file" and "name". */
void report_open_tensor(struct tmt_buffer *out, const struct tmt_selected *selected);

/* Adds an object for each entry that is skipped, with `origin` under `origin_key`. */
void report_skipped(struct tmt_buffer *out, const struct tmt_model *model, const char *origin_key,
		    struct tmt_span origin);

/* The list "skipped" of all containers. Returns its length. */
size_t report_all_skipped(struct tmt_buffer *out, const struct tmt_batch *batch);

/* A tensor's dtype, or its layout if it is not dense. */
struct tmt_span report_type_of(const struct tmt_tensor *tensor);

/* Adds the cells DTYPE and SHAPE. */
void report_add_type_cells(struct table *table, const struct tmt_tensor *tensor);

/* Adds a tensor's path below the source, escaped. */
void report_add_path(struct tmt_buffer *out, const struct tmt_selected *selected);

/* Logs a failure, with the names of the file and the tensor. */
void report_tensor_failure(const struct tmt_selected *selected, const char *failure);

/* What a command returns if its own work has succeeded. It fails if a file did not open, or if
 * arrays were skipped without --skip-unreadable. */
int report_exit_status(const struct invocation *invocation, const struct tmt_batch *batch,
		       struct tmt_error *err);

/* Adds "1 tensor" or "2 tensors". */
void report_add_counted(struct tmt_buffer *out, uint64_t count, const char *noun);
