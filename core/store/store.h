/* Appends to a zTensor file so that it opens, and is whole, whenever the writer is stopped.
 *
 * A writer reserves an extent, fills it, and commits a change whose parts point into it. From then
 * on those bytes are never written again and never given back. All calls are thread-safe. */
#pragma once

#include "format/zt/zt.h"
#include "model/transaction.h"
#include "store/space.h"

struct tmt_overlay;
struct tmt_store;

/* Up to this many tensors, every change is in the file before tmt_store_apply() returns. */
enum { TMT_STORE_GROUP_ABOVE = 4096 };

/* `source` must be locked, and `file` is what was read from it; both must outlive the store.
 * Writes nothing until the first edit. Starts threads. */
int tmt_store_open(struct tmt_source *source, const struct tmt_zt_file *file,
		   struct tmt_store **out, struct tmt_error *err);

/* Makes a new store an overlay's: from now on its names, changes and attributes are those of the
 * merged model. `delta` must outlive it. Records the base if that is new or has moved. */
int tmt_store_cover(struct tmt_store *store, struct tmt_overlay *delta, struct tmt_error *err);

/* Starts hashing an overlay's base if that is still to be done. It reads tensors, so call it once
 * the process is confined. Takes NULL too. */
void tmt_store_start_background(struct tmt_store *store);

/* Waits a few seconds at most for that hash, syncs, and leaves the file without scratch. Fails only
 * if a change may have been lost. No other call may be running, and only tmt_store_free() may
 * follow. */
int tmt_store_finish(struct tmt_store *store, struct tmt_error *err);

/* Without tmt_store_finish(), leaves the file as a kill would. Takes NULL too. */
void tmt_store_free(struct tmt_store *store);

const struct tmt_zt_version *tmt_store_version(const struct tmt_store *store);
struct tmt_source *tmt_store_source(const struct tmt_store *store);

/* Whether the format can hold this as the name of a tensor, a part or an attribute. */
int tmt_store_check_name(const struct tmt_store *store, struct tmt_span name,
			 struct tmt_error *err);

bool tmt_store_has(struct tmt_store *store, struct tmt_span key);

/* The size that the file would have if it were finished now, less its last manifest. */
uint64_t tmt_store_data_end(struct tmt_store *store);

/* Reserves room for a blob of a known size, anywhere. */
int tmt_store_reserve_exactly(struct tmt_store *store, uint64_t size, struct tmt_extent *out,
			      struct tmt_error *err);

/* Grows an extent in place to hold `needed` bytes and, if it can, `hoped`. An empty extent is
 * put at the end of the data, where it can go on growing. -EXDEV if another lies behind it. */
int tmt_store_grow(struct tmt_store *store, struct tmt_extent *extent, uint64_t needed,
		   uint64_t hoped, struct tmt_error *err);

/* Gives back all but the first `keep` bytes, of which `written` may have been written to. */
void tmt_store_trim(struct tmt_store *store, struct tmt_extent *extent, uint64_t keep,
		    uint64_t written);

/* Fails if the file can no longer be written: it is broken, or somebody else has changed it.
 * Call it before writing into an extent. */
int tmt_store_check(struct tmt_store *store, struct tmt_error *err);

/* Commits all the changes and, unless NULL, new attributes for the container; or none of them. */
int tmt_store_apply(struct tmt_store *store, const struct tmt_change *changes, size_t count,
		    const struct tmt_span *attributes, struct tmt_error *err);

/* Returns once every change applied so far would survive power loss. */
int tmt_store_sync(struct tmt_store *store, struct tmt_error *err);
