/* For an edit that changes the model's attributes by itself, rather than through .meta/attrs. */
#pragma once

#include "tree/node.h"

/* Makes the files anew of the attributes whose keys start with `prefix`, as far as memory allows.
 * Needs the edit lock. */
void tmt_attributes_reload(struct tmt_tree *tree, const char *prefix);
