/* The mapping behind -o dtype=. */
#pragma once

#include "catalog/catalog.h"

/* Replaces a tensor, which passes tmt_dense_check(), by one of a single part whose bytes are worked
 * out as they are read. With `verify`, the original's digests are checked before that. What the
 * original points to must last as long as the arena. */
int tmt_tensor_as_dtype(struct tmt_tensor *tensor, const struct tmt_dtype *dtype, bool verify,
			struct tmt_arena *arena, struct tmt_error *err);

/* Does so for each float, quantized and sparse tensor. Warns, naming `source`, of those that must
 * stay as they are, and of scales that are tensors of their own. */
int tmt_catalog_as_dtype(struct tmt_catalog *catalog, const struct tmt_dtype *dtype, bool verify,
			 const char *source, struct tmt_error *err);
