/* Hashes of the tensors of an overlay's base, which do not depend on where those are stored.
 * tensormount-overlay(5) defines them. `tensors` is a buffer of pointers, sorted by name. */
#pragma once

#include "model/model.h"

struct tmt_hash_text {
	char text[TMT_DIGEST_TEXT_MAX]; /* "" if it is not known */
};

/* Of the names, layouts, shapes and types. Reads nothing. */
int tmt_base_hash_list(const struct tmt_buffer *tensors, struct tmt_hash_text *out,
		       struct tmt_error *err);

/* Of the bytes. Fails with -ECANCELED soon after `*cancelled` is set, which may be NULL. */
int tmt_base_hash_content(struct tmt_runtime *runtime, const struct tmt_buffer *tensors,
			  const atomic_bool *cancelled, struct tmt_hash_text *out,
			  struct tmt_error *err);

/* What tmt_base_hash_content() would have to read. */
struct tmt_hash_cost {
	uint64_t bytes;
	bool needs_server;
};
struct tmt_hash_cost tmt_base_hash_cost(const struct tmt_buffer *tensors);
