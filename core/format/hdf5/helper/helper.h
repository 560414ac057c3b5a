/* The program tensormount-hdf5. ../hdf5.h gives its protocol. */
#pragma once

#include "format/hdf5/hdf5.h"

#include <hdf5.h>

#define HELPER_LIBRARY "libhdf5 " H5_PACKAGE_VERSION

static inline void close_id(const hid_t *id)
{
	if (*id >= 0)
		H5Idec_ref(*id);
}
#define AUTOID TMT_CLEANUP(close_id) hid_t

/* Explains the failure of a call with libhdf5's innermost message. Returns -EBADMSG. */
int helper_fail(const char *what, struct tmt_error *err);

/* Adds the listing. */
int helper_list(hid_t file, struct tmt_buffer *out, struct tmt_error *err);

void helper_register_filters(void);

/* Our name for the way in which a dataset is stored. NULL if a filter is missing. */
const char *helper_encoding(hid_t creation, struct tmt_error *err);

/* Our name for a dataset's elements, or NULL. */
const char *helper_dtype(hid_t dataset, hid_t type);

/* False only for strings and references, and types that are made of nothing else. */
bool helper_holds_numbers(hid_t type);

/* The type into which libhdf5 converts so that elements are little-endian. Close it. */
hid_t helper_little_endian(hid_t type);

/* Adds an object's attributes as CBOR pairs, with `prefix` before each key. */
void helper_add_attributes(hid_t object, struct tmt_span prefix, struct tmt_buffer *out);

/* Why the numbers in an attribute are left out by helper_add_attributes(); NULL if none are. */
const char *helper_why_attribute_is_lost(hid_t object, const char *name);
