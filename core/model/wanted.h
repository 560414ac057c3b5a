/* The dtype, shape and layout that were wanted for bytes that they do not fit. They are stored with
 * those bytes, in the attributes that tensormount(5) defines, until somebody mends them. */
#pragma once

#include "model/type_spec.h"

/* On a file that is stored flat, and on each file of a directory that did not become one tensor. */
#define TMT_WANTED_KEY "tensormount.wanted"
#define TMT_WANTED_DIRECTORY_KEY "tensormount.wanted_directory"

/* It owns nothing that it points to. */
struct tmt_wanted {
	struct tmt_type_spec type;
	struct tmt_span why; /* it does not fit */
	/* For a directory: its attributes, and the name within it of the file that stores this. */
	struct tmt_span attributes, part;
};

bool tmt_wanted_is_key(struct tmt_span key);

/* Sets `key` in the map `*attributes`, which then lies in `storage`. With NULL, removes the key. */
int tmt_wanted_set(struct tmt_span *attributes, struct tmt_buffer *storage, const char *key,
		   const struct tmt_wanted *wanted, struct tmt_error *err);

/* False if `key` is absent, or its value is not one that tmt_wanted_set() writes. */
bool tmt_wanted_get(struct tmt_span attributes, const char *key, struct tmt_wanted *out);

/* -ENOTSUP if a tensor, as its container has it, is not the one that was wanted. */
int tmt_wanted_check(const struct tmt_tensor *tensor, struct tmt_error *err);

/* Adds the shell command that gives the file at `path` a description that fits it. `flat` is the
 * tensor as it is stored, or NULL for a directory. */
void tmt_wanted_add_remedy(struct tmt_buffer *out, const struct tmt_type_spec *wanted,
			   const struct tmt_tensor *flat, struct tmt_span path);
