/* A folder with a file for each tensor, as extract writes it or as a part of a mount shows it: raw
 * files, which have their types as xattrs, or .npy files. */
#pragma once

#include "open/container.h"

/* Whether the local folder `path` of the directory source `root` is such a folder, and has no other
 * tensor file or checkpoint below it. One of only .npy files counts if `or_npy`, and if they are
 * several: a lone one is a tensor file like any other. */
bool tmt_is_raw_folder(const struct tmt_container *root, const char *path, bool or_npy);

/* Adds its tensors to the model of `container`. A text file without a type becomes a side file, and
 * any other file is skipped. */
int tmt_raw_folder_read(struct tmt_container *container, const struct tmt_container *root,
			const char *path, struct tmt_error *err);
