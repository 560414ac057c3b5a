/* Checkpoints whose folders list their tensors, and so stand where a tensor file would. */
#pragma once

#include "open/container.h"

/* Opens a folder of a directory source as tmt_container_open_within() does a file. Fails with
 * -ENOMEDIUM unless it is such a checkpoint. */
int tmt_checkpoint_open_within(const struct tmt_container *directory, const char *path,
			       struct tmt_container **out, struct tmt_error *err);
