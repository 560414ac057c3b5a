/* An overlay: changes to a model, its base, kept in a zTensor file of their own. New bytes, of
 * whole parts or of patches, are the file's objects. All else is in one attribute, the record; see
 * record.h.
 *
 * To read one, merge it with its base. To write it too, attach the store of its file. A commit then
 * turns a transaction on the merged model into edits of that file's manifest. */
#pragma once

#include "overlay/base_fingerprint.h"
#include "store/store.h"

/* The attribute that holds the record. */
#define TMT_OVERLAY_KEY "tensormount.overlay"

/* Start it zeroed. */
struct tmt_overlay {
	struct tmt_buffer base;	   /* tmt_tensor, as the base has them */
	struct tmt_buffer by_name; /* pointers to those, by key and occurrence */
	struct tmt_span base_attributes;
	struct tmt_fingerprint fingerprint; /* set its options before merging */
	struct tmt_zt_status status;	    /* of the merged model, as it was opened */
	struct tmt_buffer records;	    /* the memory of the status */

	/* Once it is attached. The store's lock guards the manifest, the fingerprint and the arena.
	 */
	struct tmt_arena arena; /* for the parts that get patches; see model/expression/patched.h */
	struct tmt_store *store;
	struct tmt_manifest *manifest;
	bool is_hashing; /* `hasher` has been started and not joined */
	pthread_t hasher;
	atomic_bool hashing_is_cancelled;
};

/* Its hashing must have been stopped. */
void tmt_overlay_free(struct tmt_overlay *overlay);

/* Turns `model`, the base's, into the merged model, which borrows from `file` and `overlay`.
 * Refuses a file that is not an overlay, or is that of another base. An empty one suits any. */
int tmt_overlay_merge(struct tmt_overlay *overlay, struct tmt_runtime *runtime,
		      struct tmt_model *model, const struct tmt_model *file, struct tmt_error *err);

/* Whether an object of the file needs its entry to be a tensor, as one with patches does. */
bool tmt_overlay_object_is_partial(const struct tmt_tensor *object);

/* Adds to `out` the patched tensors that take no part from the base, and so can be read without it.
 * They borrow from `file`, which need not be an overlay. */
int tmt_overlay_add_own_patched(struct tmt_model *out, const struct tmt_model *file,
				struct tmt_error *err);

/* Makes a merged overlay writable through `store`, which it borrows. Records the base if that is
 * new or has moved. The calls below need this one first. One that has only its `status` can replace
 * those patched tensors too. */
int tmt_overlay_attach(struct tmt_overlay *overlay, struct tmt_store *store, struct tmt_error *err);

/* As tmt_store_has() and tmt_store_commit(), for the merged model. Thread-safe. */
bool tmt_overlay_has(struct tmt_overlay *overlay, struct tmt_span key);
int tmt_overlay_commit(struct tmt_overlay *overlay, const struct tmt_transaction *transaction,
		       struct tmt_error *err);

/* Starts a thread that hashes the base's tensors and records the hash, if that is still to be done.
 * A failure is only logged, since the next mount tries again. */
void tmt_overlay_start_hashing(struct tmt_overlay *overlay);

/* Gives that thread `wait_ms` to end, and then cancels it. False if it had to be cancelled. Call it
 * before the store is finished or freed. */
bool tmt_overlay_stop_hashing(struct tmt_overlay *overlay, unsigned wait_ms);
