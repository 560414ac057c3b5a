/* What tells an overlay's base from other models: its size, and a hash of its headers and of
 * samples of its tensors. The ranges are recorded with the hash, so that checking it does not
 * depend on how they were chosen, nor on what a reader makes of the file. */
#pragma once

#include "catalog/catalog.h"

/* Adds the identity as a CBOR map. */
int tmt_identity_make(struct tmt_runtime *runtime, const struct tmt_catalog *base,
		      struct tmt_buffer *out, struct tmt_error *err);

/* -EINVAL if `identity` is that of another base. */
int tmt_identity_check(struct tmt_runtime *runtime, const struct tmt_catalog *base,
		       struct tmt_span identity, struct tmt_error *err);
