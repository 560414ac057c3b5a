/* The header of a .npy file on its own, for the view that shows and takes such files. */
#pragma once

#include "format/format.h"

/* Adds the header that np.save() would write. The dtype must be one that NumPy has. */
void tmt_npy_add_header(struct tmt_buffer *out, const struct tmt_dtype *dtype,
			const uint64_t *shape, size_t rank);

/* The length of the header that starts so; or if that is too little to tell, a length that is
 * enough. */
int tmt_npy_header_length(struct tmt_span start, size_t *out, struct tmt_error *err);

/* Gives a model of the one array that a whole header describes. Its part has the offset that the
 * data would have, but only zeros to read there. Both fail with -EINVAL. */
int tmt_npy_header_read(struct tmt_runtime *runtime, struct tmt_span header, struct tmt_model **out,
			struct tmt_error *err);
