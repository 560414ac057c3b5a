/* Element types, by the names that user.tensor.dtype uses. */
#pragma once

#include "base/span.h"

struct tmt_dtype {
	const char *name;
	unsigned bits;
	const char *numpy; /* NULL where NumPy has no such type */
	const char *alias; /* what NumPy, ml_dtypes or PyTorch call it */
	/* NULL for the twelve plain number types. zTensor stores each other type as one of those.
	 */
	const char *stored_as;
};

extern const struct tmt_dtype *const tmt_u8;

/* NULL if there is no such type. */
const struct tmt_dtype *tmt_dtype_named(struct tmt_span name);

/* Also takes "float32", "<f4", "torch.bfloat16" and the like, in either case. */
const struct tmt_dtype *tmt_dtype_parse(struct tmt_span spelling);

/* The plain type that holds this one's bytes. */
const struct tmt_dtype *tmt_dtype_storage(const struct tmt_dtype *dtype);

bool tmt_dtype_is(const struct tmt_dtype *dtype, const char *name);

/* The size of `count` elements, rounded up to whole bytes. False on overflow. */
bool tmt_dtype_size(const struct tmt_dtype *dtype, uint64_t count, uint64_t *size);

/* The most elements that `size` bytes hold. False unless they take exactly that size. */
bool tmt_dtype_count(const struct tmt_dtype *dtype, uint64_t size, uint64_t *count);
