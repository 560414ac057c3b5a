/* A tensor's heat map as a PNG file.
 *
 * The file's size follows from the shape alone, so that a listing reads no data: it is the most
 * that libpng could need, and a chunk that decoders skip takes up the rest. */
#pragma once

#include "model/tensor.h"

/* -ENOTSUP, with the reason, for a tensor whose values we cannot work out; -EFBIG for one that is
 * past the allowance. Reads nothing. */
int tmt_png_check(const struct tmt_tensor *tensor, struct tmt_error *err);

uint64_t tmt_png_size(const struct tmt_tensor *tensor);

/* The first read goes through the tensor, after tmt_verify_tensor() if `verify` is set, and leaves
 * the picture in the cache. The stream holds a reference to the tensor. */
int tmt_png_open(struct tmt_runtime *runtime, const struct tmt_tensor *tensor, bool verify,
		 struct tmt_stream **out, struct tmt_error *err);
