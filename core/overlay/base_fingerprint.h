/* Decides whether an overlay was made for a base, and keeps what the overlay records of it.
 *
 * A base fits if its files have the recorded stamp (a hash of their inodes, sizes and times, or of
 * their URLs and ETags), if it is small and has the same bytes, or if its tensors have the recorded
 * hash. That hash takes long to compute, so it is recorded later than the rest. */
#pragma once

#include "overlay/base_hash.h"

struct tmt_fingerprint {
	/* Set these before tmt_fingerprint_match(). */
	struct tmt_runtime *runtime;
	const struct tmt_buffer *tensors; /* the base's, as base_hash.h takes them */
	bool is_writable;
	bool rebases; /* accepts any base */

	/* When a writable overlay must record this fingerprint. */
	enum { TMT_RECORD_NEVER, TMT_RECORD_NOW, TMT_RECORD_AT_EDIT } due;
	/* Set after a rebase, unless the old base had the same names, shapes and types. */
	bool may_have_other_types;
	bool is_other_base; /* set after a rebase, if the samples show other bytes */

	struct tmt_buffer samples; /* a CBOR map, which the owner frees */
	uint64_t stamp;
	struct tmt_hash_text list, content; /* see base_hash.h */
};

/* -EINVAL unless `base` is the one that `recorded` describes, in an overlay of that `version`.
 * `recorded` is absent in a new overlay, which suits any base. May read all of a local base. */
int tmt_fingerprint_match(struct tmt_fingerprint *fingerprint, const struct tmt_model *base,
			  struct tmt_span recorded, uint64_t version, struct tmt_error *err);

/* Whether `content` is still unknown, and can be worked out without a download. */
bool tmt_fingerprint_needs_hashing(const struct tmt_fingerprint *fingerprint);

/* Adds it as the CBOR map that an overlay records. */
void tmt_fingerprint_encode(const struct tmt_fingerprint *fingerprint, struct tmt_buffer *out);
