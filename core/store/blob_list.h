/* The ranges of a container's own file that its tensors use. */
#pragma once

#include "model/tensor.h"

/* Of the blobs in zTensor 2's canonical form. */
#define TMT_CANONICAL_ALIGNMENT (64 * TMT_KIB)

struct tmt_blob {
	uint64_t offset, length;
};

/* Adds the blobs of a tensor to a buffer of tmt_blob. */
void tmt_blob_list_add(struct tmt_buffer *list, const struct tmt_tensor *tensor);

/* Sorts the list, and merges ranges that share a byte. */
void tmt_blob_list_merge(struct tmt_buffer *list);

/* How much of the first `data_end` bytes lies outside a merged list and its alignment. */
uint64_t tmt_blob_list_dead_bytes(const struct tmt_buffer *list, uint64_t data_end,
				  uint64_t alignment);

/* The alignment that the file's writer seems to have used, which is at least `least`. */
uint64_t tmt_blob_list_alignment(const struct tmt_buffer *list, uint64_t least);
