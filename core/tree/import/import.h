/* .import, where a checkpoint that is saved becomes tensors. tensormount-history(7) has its rules.
 *
 * A file's bytes wait in a temporary file. Once it is closed under a name that is not temporary, it
 * is read as a model, and replaces one directory of the root in one edit. */
#pragma once

#include "tree/node.h"

#define TMT_IMPORT_NAME ".import"

/* Makes the directory if the tree is writable. Needs the tree lock; false without memory. */
bool tmt_import_build(struct tmt_tree *tree);

/* Adds a line for each file that waits to be renamed, and so would be lost. False if there is
 * none. Needs the edit lock. */
bool tmt_import_add_waiting(struct tmt_buffer *out, const struct tmt_tree *tree);
