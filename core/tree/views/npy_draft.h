/* A .npy file that is being written into a tensor. The header is kept here, and becomes the
 * tensor's type when it is committed. Little-endian data in C order goes straight to the tensor;
 * any other waits in a temporary file, and is converted when it is whole.
 *
 * Not thread-safe, but for tmt_npy_draft_size(). `inner` is an open of the tensor's own file. */
#pragma once

#include "tree/tensor_node.h"

/* Start it zeroed, but for `staging`. */
struct tmt_npy_draft {
	struct tmt_buffer header;
	struct tmt_model *described; /* NULL until the header is whole */
	int staging;		     /* the temporary file, or -1 */
	atomic_bool is_direct;
	_Atomic uint64_t held; /* bytes that are here, rather than in the tensor */
};

/* Frees the header and the temporary file, and leaves the tensor alone. */
void tmt_npy_draft_clear(struct tmt_npy_draft *draft);

static inline uint64_t tmt_npy_draft_size(const struct tmt_npy_draft *draft, uint64_t tensor_size)
{
	return draft->held + (draft->is_direct ? tensor_size : 0);
}

/* How many bytes of data a whole header declares. */
uint64_t tmt_npy_draft_declared(const struct tmt_npy_draft *draft);

int tmt_npy_draft_read(const struct tmt_npy_draft *draft, struct tmt_handle *inner, size_t len,
		       uint64_t offset, struct tmt_read_result *out, struct tmt_error *err);

/* -EINVAL for what is no .npy file, or does not start with its header. Discard on failure. */
int tmt_npy_draft_write(struct tmt_npy_draft *draft, struct tmt_handle *inner,
			struct tmt_span bytes, uint64_t offset, struct tmt_error *err);
int tmt_npy_draft_resize(struct tmt_npy_draft *draft, struct tmt_handle *inner, uint64_t size,
			 struct tmt_error *err);
int tmt_npy_draft_commit(const struct tmt_npy_draft *draft, struct tmt_handle *inner,
			 struct tmt_error *err);

/* Takes the tensor back to what was last committed. */
void tmt_npy_draft_discard(struct tmt_handle *inner);

/* Adds the header that goes before a record's bytes as they are; false if NumPy cannot take those.
 * Needs the tree lock. */
bool tmt_npy_add_header_of(struct tmt_buffer *out, const struct tmt_record *record);
