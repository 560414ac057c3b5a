/* The directory .history, in which each earlier state is a read-only tree of its own. A state is
 * read when it is first entered. */
#pragma once

#include "tree/node.h"

/* As tmt_build_model(), and adds .history if the container can have states. */
int tmt_build_with_history(struct tmt_container *container, struct tmt_tree **out,
			   struct tmt_error *err);
