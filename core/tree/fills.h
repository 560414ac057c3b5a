/* Keeps tensors from being filled in place, for whoever needs committed bytes that never change. */
#pragma once

#include "tree/tree.h"

/* Gives each tensor that is being filled in place its digest, which ends that, and then calls
 * `action`, during which no fill begins. Changes that are not committed stay pending. Call it
 * without a lock. */
int tmt_tree_without_fills(struct tmt_tree *tree, int (*action)(void *context, struct tmt_error *),
			   void *context, struct tmt_error *err);
