/* Applies the patches whose original is an overlay's own, which needs no base. Compacting can then
 * drop that original, and with it the bytes that the patches replace. */
#pragma once

#include "open/container.h"

/* `container` is writable and as it is stored (open/load.h). Stores such tensors whole, in one
 * commit, unless a state that compacting keeps has their originals without patches. With
 * `*has_changed`, or after a failure, the container is only to be unloaded. */
int tmt_apply_own_patches(struct tmt_container *container, bool *has_changed,
			  struct tmt_error *err);
