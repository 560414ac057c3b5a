/* .as/npy, which has a .npy file for each tensor, in the same directories. Its nodes are made on
 * demand for their targets, and live only while something refers to them. */
#pragma once

#include "tree/node.h"

/* Makes the directory in `.as`. Needs the tree lock. False without memory. */
bool tmt_npy_build(struct tmt_node *parent);
