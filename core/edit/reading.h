/* The answer to one read: bytes that are lent where that is possible, and copied where not. */
#pragma once

#include "stream/stream.h"

enum { TMT_READ_RESULT_SLICES = 8 };

struct tmt_read_result {
	/* Either one slice in a file, or any number in memory. */
	struct tmt_slice slices[TMT_READ_RESULT_SLICES];
	size_t count;
	size_t len; /* of all slices */
	void *copy;
};

/* Leaves it empty. */
void tmt_read_result_release(struct tmt_read_result *result);
#define TMT_READ_RESULT(name)                                                                      \
	TMT_CLEANUP(tmt_read_result_release) struct tmt_read_result name = { 0 }

/* Gives an empty result `len` bytes of its own for the caller to fill. NULL without memory. */
void *tmt_read_result_allocate(struct tmt_read_result *result, size_t len);

/* These fill an empty result with as much of a range as lies within the stream or the bytes. */
int tmt_read_result_from_stream(struct tmt_read_result *result, struct tmt_stream *stream,
				size_t len, uint64_t offset, struct tmt_error *err);
int tmt_read_result_from_bytes(struct tmt_read_result *result, struct tmt_span bytes, size_t len,
			       uint64_t offset, struct tmt_error *err);

/* Replaces a slice in a file by a copy of its bytes. */
int tmt_read_result_to_memory(struct tmt_read_result *result, struct tmt_error *err);

/* How much of a range lies within `size` bytes. */
static inline size_t tmt_clamp_read(size_t len, uint64_t offset, uint64_t size)
{
	return tmt_min(len, size - tmt_min(offset, size));
}
