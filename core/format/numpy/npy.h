/* What the files of NumPy's formats share. */
#pragma once

#include "format/format.h"
#include "format/python/numpy_dtype.h"

#define TMT_NPY_MAGIC "\x93NUMPY"

struct tmt_npy_header {
	struct tmt_span type; /* absent for records */
	struct tmt_array array;
	bool is_fortran, has_numeric_fields;
};

/* Fills a zeroed header from its text. False if that is damaged. */
bool tmt_npy_parse_header(struct tmt_span text, struct tmt_npy_header *header);

/* Adds or skips the array that a part starts with. `*end` gets the offset behind it, or the part's
 * size if its length is not known. -ENOEXEC if there is no array. */
int tmt_npy_add_array(const struct tmt_format_input *input, struct tmt_span name,
		      struct tmt_part part, uint64_t *end, struct tmt_error *err);
