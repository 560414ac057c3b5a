/* What other ways of adding a tensor share with the directories of tensors. */
#pragma once

#include "tree/tree.h"

/* Fails unless a new tensor can be made at this place. Needs the edit lock. */
int tmt_tensor_directory_check_new(struct tmt_place place, struct tmt_error *err);
