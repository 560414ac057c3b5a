/* Matrices that follow one another, each transposed. Unlike gather.h it works in narrow bands, so
 * that a small read of a large matrix stays cheap. */
#pragma once

#include "stream/stream.h"

/* `inner` is a whole number of matrices, at least one, of `rows` by `columns` elements. An element
 * has 1, 2, 4 or 8 bytes. */
int tmt_transpose_open(struct tmt_stream *inner, uint64_t rows, uint64_t columns,
		       size_t element_size, struct tmt_stream **out, struct tmt_error *err);
