/* The model that a folder holds: the weights of it or of its components, and its side files.
 * tensormount-folders(7) gives the rules. */
#pragma once

#include "open/container.h"

/* Turns the container of a directory source, which has no transforms yet, into that of the model in
 * the folder `path`. Says what it leaves out. Fails with -ENOMEDIUM unless there is exactly one. */
int tmt_folder_open(struct tmt_container *container, const char *path, struct tmt_error *err);

/* Replaces the side files of a container that has no transforms yet by those of its `files`. */
int tmt_folder_take_side_files(struct tmt_container *container, struct tmt_error *err);

/* Whether a directory source is a mounted model, or has raw files with their types as xattrs. It
 * then has no tensor files for a command to work on, but is one model. */
bool tmt_folder_has_tensors_as_files(const struct tmt_container *root);
