/* ggml's quantized types, which layouts called "gguf.NAME" hold as whole blocks. */
#pragma once

#include "base/span.h"

struct tmt_block_type {
	const char *layout;
	unsigned number; /* in a GGUF file */
	unsigned elements;
	unsigned bytes;
};

/* NULL for a type that we do not know. */
const struct tmt_block_type *tmt_block_type_numbered(uint64_t number);
const struct tmt_block_type *tmt_block_type_of(struct tmt_span layout);

/* Whether a tensor with these attributes has blocks as a big-endian file stored them. */
bool tmt_block_type_is_big_endian(struct tmt_span attributes);
