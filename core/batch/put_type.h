/* The dtype, shape and layout that put gives a tensor, and whether its input fits them. */
#pragma once

#include "batch/array_input.h"
#include "batch/put.h"
#include "tree/whole_write.h"

struct tmt_put_type {
	struct tmt_type_spec input;	     /* what the input must fit */
	struct tmt_type_spec tensor;	     /* what the tensor then gets */
	const struct tmt_tensor *shape_from; /* the tensor that is replaced, if its shape is kept */
};

/* Ends a message which says that the input does not fit. */
static inline const char *tmt_put_type_advice(const struct tmt_put_type *type)
{
	return type->shape_from ? "; --shape gives it another shape" : "";
}

/* Takes each of the three from the first that has it: the command, the input, the tensor as it is.
 * Fails if they contradict each other. The result borrows from all of them. */
int tmt_put_type_choose(const struct tmt_put *put, const struct tmt_array_input *input,
			const struct tmt_whole_write *write, struct tmt_put_type *out,
			struct tmt_error *err);

/* The most bytes that the input can have, or UINT64_MAX if that is not known. */
uint64_t tmt_put_type_limit(const struct tmt_put_type *type);

/* -EINVAL unless an input of `size` bytes fits. */
int tmt_put_type_check_size(const struct tmt_put_type *type, uint64_t size, struct tmt_error *err);

/* -EINVAL for bytes at `offset` that the dtype does not allow, and other readers would refuse. */
int tmt_put_type_check_elements(const struct tmt_put_type *type, struct tmt_span bytes,
				uint64_t offset, struct tmt_error *err);
