/* Checks that the next mount will show new entries where this one does. They need the edit lock. */
#pragma once

#include "tree/node.h"

/* The next mount makes paths from names, so a path that its name would not give is refused. */
int tmt_remount_check_path(struct tmt_place place, struct tmt_error *err);

/* Fails if the tree has more directories than a mount would make, with `added` more tensors. */
int tmt_remount_check_directories(struct tmt_tree *tree, size_t added, struct tmt_error *err);
