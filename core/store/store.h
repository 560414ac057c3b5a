/* Appends to a zTensor file so that it opens, and is whole, whenever the writer is stopped.
 *
 * A writer reserves an extent, fills it, and commits a change whose parts point into it. From then
 * on those bytes are never written again, and neither they nor the room that a part has reserved
 * are ever given back. All calls are thread-safe. */
#pragma once

#include "base/lock_order.h"
#include "model/transaction.h"
#include "store/manifest.h"
#include "store/space.h"

struct tmt_store;

/* `source` must be locked, and `file` is what was read from it; both must outlive the store.
 * Writes nothing until the first edit. Starts threads. */
int tmt_store_open(struct tmt_source *source, const struct tmt_zt_file *file,
		   struct tmt_store **out, struct tmt_error *err);

/* If the file was read with records, has them written into its manifest soon. Call it once the
 * manifest is set up for editing. */
void tmt_store_take_over_records(struct tmt_store *store);

/* Does the same at once for a locked file that has no store, and leaves it finished. */
int tmt_store_merge_records(struct tmt_source *source, const struct tmt_zt_file *file,
			    struct tmt_error *err);

/* For tests, which would be slow with models of the usual limit. */
void tmt_store_record_above(struct tmt_store *store, size_t entries);

/* Syncs, and cuts the manifest slots off the file. Fails only if a change may have been lost. No
 * other call may be running, and only tmt_store_free() may follow. */
int tmt_store_finish(struct tmt_store *store, struct tmt_error *err);

/* Without tmt_store_finish(), leaves the file as a kill would. Takes NULL too. */
void tmt_store_free(struct tmt_store *store);

const struct tmt_zt_version *tmt_store_version(const struct tmt_store *store);
struct tmt_source *tmt_store_source(const struct tmt_store *store);

/* Whether the format can hold this as the name of a tensor, a part or an attribute. */
int tmt_store_check_name(const struct tmt_store *store, struct tmt_span name,
			 struct tmt_error *err);

/* Whether the file has a tensor of this key. */
bool tmt_store_has(struct tmt_store *store, struct tmt_span key);

/* The size that the file would have if it were finished now, less its last manifest. */
uint64_t tmt_store_data_end(struct tmt_store *store);

/* As of the latest commit. */
struct tmt_model_times tmt_store_times(struct tmt_store *store);

/* Reserves room for a blob of a known size, anywhere. */
int tmt_store_reserve_exactly(struct tmt_store *store, uint64_t size, struct tmt_extent *out,
			      struct tmt_error *err);

/* Grows an extent in place to hold `needed` bytes and, if it can, `hoped`. An empty extent is
 * put at the end of the data, where it can go on growing. -EXDEV if another lies behind it. */
int tmt_store_grow(struct tmt_store *store, struct tmt_extent *extent, uint64_t needed,
		   uint64_t hoped, struct tmt_error *err);

/* Call it before writing to the room that an earlier commit has reserved for a part. */
int tmt_store_use_reserved(struct tmt_store *store, struct tmt_error *err);

/* Frees the disk space behind the first `keep` bytes of an extent, up to `written`. */
void tmt_store_punch(struct tmt_store *store, struct tmt_extent extent, uint64_t keep,
		     uint64_t written);

/* Gives back all but the first `keep` bytes, of which `written` may have been written to. */
void tmt_store_trim(struct tmt_store *store, struct tmt_extent *extent, uint64_t keep,
		    uint64_t written);

/* Fails if the file can no longer be written: it is broken, or somebody else has changed it.
 * Call it before writing into an extent. */
int tmt_store_check(struct tmt_store *store, struct tmt_error *err);

/* Commits all of a transaction, or after a failure none of it. Above 4,096 tensors or attributes,
 * it is written as a record (format/zt/records.h), and reaches the manifest up to a second later.
 */
int tmt_store_commit(struct tmt_store *store, const struct tmt_transaction *transaction,
		     struct tmt_error *err);

/* Call it after writing bytes that no commit will announce, so that the next sync covers them. */
void tmt_store_note_unsynced(struct tmt_store *store);

/* Returns once every commit so far would survive power loss. */
int tmt_store_sync(struct tmt_store *store, struct tmt_error *err);

/* The rest are the steps of tmt_store_commit(), for a caller that spells a transaction in the
 * manifest in its own way: lock, begin, edit the manifest, commit the edits. */

/* Holds the store's lock to the end of the block. Edits that are not committed by then are undone.
 * The calls below need it, and those above that take it must not be made under it. */
#define TMT_STORE_LOCKED(store)                                                                    \
	TMT_LOCK_RANK(TMT_RANK_STORE);                                                             \
	TMT_CLEANUP(tmt_store_unlock_at)                                                           \
	__attribute__((unused)) struct tmt_store *locked_ = tmt_store_lock(store)
struct tmt_store *tmt_store_lock(struct tmt_store *store);
void tmt_store_unlock_at(struct tmt_store **store);

/* The same one for as long as the store lasts. */
struct tmt_manifest *tmt_store_manifest(struct tmt_store *store);

/* Likewise; see history_writer.h. */
struct tmt_history_writer *tmt_store_history(struct tmt_store *store);

/* Checks that the file can be written, and the first time records the manifest as it was read. */
int tmt_store_begin(struct tmt_store *store, struct tmt_error *err);

/* Commits the manifest's tentative edits, which stand for `transaction`, and include those of its
 * status table. `tensors` is the size of
 * the model, or a lower estimate of it, and decides whether they are written as a record. */
int tmt_store_commit_edits(struct tmt_store *store, const struct tmt_transaction *transaction,
			   size_t tensors, struct tmt_error *err);
