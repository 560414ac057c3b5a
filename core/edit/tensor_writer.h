/* Copies the tensors of another model into an open store, for the command commit and for .import.
 * Bytes that the store already has are shared rather than written again. It commits nothing, and is
 * not thread-safe. */
#pragma once

#include "base/table.h"
#include "open/options.h"
#include "store/store.h"

/* Set the first fields, and zero the rest. */
struct tmt_tensor_writer {
	struct tmt_store *store;
	struct tmt_runtime *runtime;	   /* the store's */
	const struct tmt_options *options; /* for compress, planes, delta and verify */
	struct tmt_runtime *source_runtime;
	_Atomic uint64_t *progress; /* may be NULL */
	const atomic_int *stop;	    /* may be NULL; once it is set, writing fails with -EINTR */

	/* Decoded bytes of the parts so far, and what storing them took. */
	uint64_t size, shared_size, stored_size;

	struct tmt_table by_digest, by_offset; /* of the blobs that may be shared */
	struct tmt_arena arena;
	struct tmt_buffer extents; /* tmt_extent: written, and not kept yet */
};

/* Gives back all that was written, unless it was kept. */
void tmt_tensor_writer_free(struct tmt_tensor_writer *writer);

/* Lets later tensors share the blobs of one that the store has, in any state. A blob must be one
 * that never changes, and must not overlap another that stays in the current state. */
int tmt_tensor_writer_offer(struct tmt_tensor_writer *writer, const struct tmt_tensor *tensor,
			    struct tmt_error *err);

/* Gives a copy of `from`, which has been through tmt_zt_plan(), whose parts lie in the store.
 * `previous` is NULL, or the offered tensor that it replaces, from which a delta is made. */
int tmt_tensor_writer_write(struct tmt_tensor_writer *writer, const struct tmt_tensor *from,
			    const struct tmt_tensor *previous, struct tmt_tensor **out,
			    struct tmt_error *err);

/* Call it once the tensors are committed. */
void tmt_tensor_writer_keep(struct tmt_tensor_writer *writer);
