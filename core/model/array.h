/* Makes parts, which are little-endian and in C order, of arrays stored in any other way. */
#pragma once

#include "model/model.h"

struct tmt_array {
	const struct tmt_dtype *dtype; /* of whole bytes */
	size_t rank;
	uint64_t shape[TMT_MAX_RANK];
	uint64_t steps[TMT_MAX_RANK]; /* in elements */
	uint64_t start;		      /* in bytes */
	bool is_big_endian;
	bool negate, conjugate; /* what to do to the stored values to get the true ones */
};

/* Sets the steps for elements without gaps, the last index fastest or for Fortran the first. */
void tmt_array_pack(struct tmt_array *array, bool is_fortran);

/* Turns a part that describes the surrounding bytes into one of the array. -EBADMSG if that does
 * not lie within them. An array that is in the right form already stays a plain range. */
int tmt_array_to_part(struct tmt_model *model, const struct tmt_array *array, struct tmt_part *part,
		      struct tmt_error *err);

/* Opens such an array at once, with the check of the part's digest or CRC. The stream borrows
 * nothing.
 */
int tmt_array_open(struct tmt_runtime *runtime, const struct tmt_array *array, struct tmt_part part,
		   struct tmt_stream **out, struct tmt_error *err);

/* Adds a dense tensor of one part, whose name is set here. Copies the name and the shape. */
int tmt_model_add_file(struct tmt_model *model, struct tmt_span name, const uint64_t *shape,
		       size_t rank, struct tmt_part part, struct tmt_error *err);

/* The same for any tensor: copies its name, shape, parts and attributes. */
int tmt_model_add_copy(struct tmt_model *model, const struct tmt_tensor *tensor,
		       struct tmt_error *err);
