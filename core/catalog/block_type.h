/* ggml's quantized types, which layouts called "gguf.NAME" hold as whole blocks. */
#pragma once

#include "base/span.h"

struct tmt_block_type {
	const char *layout;
	unsigned elements;
	unsigned bytes;
};

/* NULL if we do not know the layout. */
const struct tmt_block_type *tmt_block_type_of(struct tmt_span layout);
