/* A shortcut for tmt_revise_directory(), so that a change to one file does not go through all the
 * files of a tensor with many parts. */
#pragma once

#include "tree/edit.h"

/* If all that the edit does so far is to add, change or remove one part of the tensor that
 * `directory` is, stages the new tensor and returns 1. Returns 0 if it does not apply. */
int tmt_revise_one_part(struct tmt_edit *edit, struct tmt_node *directory, struct tmt_error *err);
