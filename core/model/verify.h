/* Checks that need a tensor's bytes. All return -EBADMSG for a tensor that fails. */
#pragma once

#include "model/tensor.h"

/* Waits for the verdict that reading all of the part would get: on its digest, its zip member's CRC
 * or its shard's digest. Returns 0 at once if the runtime ignores checksums. */
int tmt_verify_part(struct tmt_runtime *runtime, const struct tmt_part *part,
		    struct tmt_error *err);

/* The same even if the runtime ignores checksums. -ENOTSUP for an unknown algorithm. */
int tmt_verify_digest(struct tmt_runtime *runtime, const struct tmt_part *part,
		      struct tmt_error *err);

/* Reads and decodes the part, at a cost that follows what is stored even if strides repeat it.
 * -EFBIG if that cannot be done. */
int tmt_verify_readable(struct tmt_runtime *runtime, const struct tmt_part *part,
			struct tmt_error *err);

/* Checks that sparse indices are in range and, in zTensor 2's CSR, in order. */
int tmt_verify_indices(struct tmt_runtime *runtime, const struct tmt_tensor *tensor,
		       struct tmt_error *err);

/* Checks every checksum of a tensor, its indices, and the rules that its types set for its content:
 * bools are 0 or 1, and a spare nibble is 0. Warns of a digest that cannot be checked. */
int tmt_verify_tensor(struct tmt_runtime *runtime, const struct tmt_tensor *tensor,
		      struct tmt_error *err);

/* Replaces the tensor's parts by computed ones with the same bytes, which open only once
 * tmt_verify_tensor() has passed. The old parts must last as long as the arena. */
int tmt_verify_on_open(struct tmt_tensor *tensor, struct tmt_arena *arena, struct tmt_error *err);
