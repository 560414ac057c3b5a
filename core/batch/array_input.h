/* One array that is read from front to back, from a file or a pipe: raw bytes, or a .npy file. */
#pragma once

#include "model/model.h"
#include "model/type_spec.h"

struct tmt_array_input {
	/* Set these, and zero the rest. */
	int fd; /* borrowed */
	const char *name;
	const atomic_int *stop; /* once this is not 0, reading fails with -EINTR */

	/* What the input says of itself: in its .npy header, or in the xattrs of a file that a
	 * mount shows or extract wrote. `dtype` is NULL, and `layout` absent, if it does not say.
	 */
	struct tmt_type_spec type;
	struct tmt_model *npy; /* NULL for raw bytes */
	uint64_t size;	       /* of the array, if `has_size` */
	bool has_size;

	struct stat status;	 /* when it was opened */
	struct tmt_buffer start; /* read to tell what it is, and not passed on yet */
	size_t header_size;
	struct tmt_arena arena;
	bool is_at_end;
};

void tmt_array_input_free(struct tmt_array_input *input);

/* Reads enough to describe the array. */
int tmt_array_input_open(struct tmt_array_input *input, struct tmt_runtime *runtime,
			 struct tmt_error *err);

/* Passes on the array, little-endian and in C order, which may take a temporary file. Fails if a
 * .npy file has more or less data than its header declares, or if the file changes meanwhile. */
int tmt_array_input_scan(struct tmt_array_input *input, struct tmt_runtime *runtime,
			 tmt_stream_visitor *visit, void *context, struct tmt_error *err);

/* -EINTR if it has been told to stop. */
int tmt_array_input_check_stop(const struct tmt_array_input *input, struct tmt_error *err);
