/* Moves a followed tree on to a new state. */
#pragma once

#include "tree/follow/proxy.h"

/* Only one thread may call it. Requests see the old state or the new one, and the observer is told
 * of each name that has gone and each file that has grown. */
void tmt_follow_advance(struct tmt_tree *tree, struct tmt_state *state);
