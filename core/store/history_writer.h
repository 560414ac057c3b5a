/* Keeps the history (format/zt/history.h) of a container that is being edited. It belongs to a
 * store, whose lock guards it.
 *
 * The first commit that changes the model makes the state as it was mounted an automatic one. That
 * writes nothing, since the old manifest stays where it is. Naming a state writes a copy of the
 * manifest among the blobs. */
#pragma once

#include "format/zt/history.h"
#include "model/transaction.h"
#include "store/manifest.h"

/* Writes bytes behind all blobs, for good, and syncs the file. */
typedef int tmt_history_appender(void *context, struct tmt_span bytes, uint64_t *offset,
				 struct tmt_error *err);

struct tmt_history_writer;

/* Borrows its arguments; the file's model must be as it was read. NULL without memory. */
struct tmt_history_writer *tmt_history_writer_new(const struct tmt_zt_file *file,
						  struct tmt_manifest *manifest,
						  tmt_history_appender *append, void *context);
void tmt_history_writer_free(struct tmt_history_writer *writer); /* takes NULL too */

/* The store calls these three. This one comes before the manifest's first edit. */
int tmt_history_writer_begin(struct tmt_history_writer *writer, struct tmt_error *err);

/* Call it once the manifest has a transaction's tentative edits. Gives the new value of
 * TMT_ZT_HISTORY_KEY, which must be committed with them, or an absent span if that stays. */
int tmt_history_writer_prepare(struct tmt_history_writer *writer,
			       const struct tmt_transaction *transaction, struct tmt_span *link,
			       struct tmt_error *err);

/* Call it when that commit has succeeded. */
void tmt_history_writer_keep(struct tmt_history_writer *writer);

/* What the next commit is to do besides. The names are borrowed, and checked by the caller. */
struct tmt_history_request {
	struct tmt_span keep_as; /* names the state that the commit leads to */
	struct tmt_span remove;
};

/* A commit that succeeds clears it. */
struct tmt_history_request *tmt_history_writer_request(struct tmt_history_writer *writer);

/* Adds the newest link, for tmt_history_read(). */
int tmt_history_writer_add_link(struct tmt_history_writer *writer, struct tmt_buffer *out,
				struct tmt_error *err);

/* Rises whenever the list of states changes. Needs no lock. */
uint64_t tmt_history_writer_generation(const struct tmt_history_writer *writer);

/* Whether a commit may have dropped bytes that this mount wrote. Needs no lock. */
bool tmt_history_writer_may_have_dropped(const struct tmt_history_writer *writer);

/* The room that was reserved behind blobs when the file was mounted, as tmt_blob. Needs no lock. */
struct tmt_span tmt_history_writer_mounted_rooms(const struct tmt_history_writer *writer);
