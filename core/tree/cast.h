/* user.tensor.cast: replaces a tensor's values by those of another float type. */
#pragma once

#include "tree/node.h"

/* Takes the type as a user spells it, and is called without a lock. Bytes and type are one commit;
 * after a failure, as of a value that would overflow, the tensor is as it was. */
int tmt_cast_tensor(struct tmt_node *node, struct tmt_span type, struct tmt_error *err);
