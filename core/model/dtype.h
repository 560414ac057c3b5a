/* Element types, by the names that user.tensor.dtype uses. */
#pragma once

#include "base/span.h"

struct tmt_dtype {
	const char *name;
	unsigned bits;
	const char *numpy; /* NULL where NumPy has no such type */
	const char *alias; /* what NumPy, ml_dtypes or PyTorch call it */
	/* The plain number type that zTensor stores it as; NULL if it is one itself. */
	const char *stored_as;
};

extern const struct tmt_dtype *const tmt_u8;

/* NULL if there is no such type. */
const struct tmt_dtype *tmt_dtype_named(struct tmt_span name);

/* The same for a C string, which may be NULL. */
static inline const struct tmt_dtype *tmt_dtype_of(const char *name)
{
	return name ? tmt_dtype_named(tmt_span_of(name)) : NULL;
}

/* Also takes "float32", "<f4", "torch.bfloat16" and the like, in either case. */
const struct tmt_dtype *tmt_dtype_parse(struct tmt_span spelling);

/* The plain type that holds this one's bytes. */
const struct tmt_dtype *tmt_dtype_storage(const struct tmt_dtype *dtype);

bool tmt_dtype_is(const struct tmt_dtype *dtype, const char *name);

/* The size of `count` elements, rounded up to whole bytes. False on overflow. */
bool tmt_dtype_size(const struct tmt_dtype *dtype, uint64_t count, uint64_t *size);

/* The most elements that `size` bytes hold. False unless they take exactly that size. */
bool tmt_dtype_count(const struct tmt_dtype *dtype, uint64_t size, uint64_t *count);
