/* NumPy's type codes, which .npy headers and pickles share. */
#pragma once

#include "model/array.h"

/* Sets an array's dtype and byte order from a NumPy code such as "<f4". -ENOTSUP for a type that
 * is not a plain number. */
int tmt_numpy_set_dtype(struct tmt_array *array, struct tmt_span code, struct tmt_error *err);

/* Whether a code is one of strings, bytes or times, and so not of numbers. */
bool tmt_numpy_is_text_or_time(struct tmt_span code);

/* The code less its leading <, >, | or =. */
struct tmt_span tmt_numpy_without_byte_order(struct tmt_span code);
