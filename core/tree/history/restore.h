/* link(2) from an earlier state into the present one. */
#pragma once

#include "tree/node.h"

/* As a directory's link(), for a node of another tree. The new tensor shares the stored bytes,
 * unless the model has more or fewer of the same ones, as it does of a tensor that has grown. */
int tmt_history_restore(struct tmt_node *node, struct tmt_place place, struct tmt_node **out,
			struct tmt_error *err);
