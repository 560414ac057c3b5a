/* Hashes of an overlay's base, as tensormount-overlay(5) defines them: of its tensors, wherever
 * those are stored, and of samples of its files. `tensors` has pointers, sorted by name. The
 * side files among them do not count, so that editing a README strands no overlay. */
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

/* Up to this size, the samples are the whole base. */
#define TMT_SAMPLED_WHOLE_UP_TO (8 * TMT_MIB)

/* The stamps of all its files in one; 0 if one of them has none. */
uint64_t tmt_base_stamp(const struct tmt_model *base);

/* Adds a CBOR map of "size", "ranges" and "hash". */
int tmt_base_samples_take(struct tmt_runtime *runtime, const struct tmt_model *base,
			  struct tmt_buffer *out, struct tmt_error *err);

/* -EINVAL if `samples`, a map with those keys, is of other files. */
int tmt_base_samples_check(struct tmt_runtime *runtime, const struct tmt_model *base,
			   struct tmt_span samples, struct tmt_error *err);
