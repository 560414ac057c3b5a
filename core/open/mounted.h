/* A mount as a source. Its .meta/index.cbor gives the model, and its files the bytes, so a command
 * sees what the mount shows: with its edits, its options, and the exact types of its attributes. */
#pragma once

#include "open/container.h"

/* Whether the folder `path` of the directory source `root` is the root of a mounted model. */
bool tmt_is_mounted_model(const struct tmt_container *root, const char *path);

/* Adds all that such a folder shows to the model of `container`. */
int tmt_mounted_model_read(struct tmt_container *container, const struct tmt_container *root,
			   const char *path, struct tmt_error *err);
