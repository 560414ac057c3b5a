/* Checks that need a tensor's bytes. Both return -EBADMSG for a tensor that fails. */
#pragma once

#include "catalog/tensor.h"

/* Checks the part's digest, or if it has none, that of the shard it lies in. An algorithm that we
 * do not know gives -ENOTSUP. */
int tmt_verify_digest(struct tmt_runtime *runtime, const struct tmt_part *part,
		      struct tmt_error *err);

/* Checks every digest of a tensor, and the rules that its types and layout set for its content:
 * bools are 0 or 1, a spare nibble is 0, sparse indices are in range and, in zTensor 2's CSR, in
 * order. Warns of a digest that cannot be checked. */
int tmt_verify_tensor(struct tmt_runtime *runtime, const struct tmt_tensor *tensor,
		      struct tmt_error *err);
