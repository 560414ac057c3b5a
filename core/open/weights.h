/* Chooses the file that holds a folder's model, as transformers would. */
#pragma once

#include "open/folder_listing.h"

/* Loads that file within `root`, or leaves `*out` NULL if the folder has no weights. Fails with
 * -ENOMEDIUM, and lists them, if it has several models. If the weights are a checkpoint that is the
 * folder itself, `*format` gets its format; else none. */
int tmt_weights_load(const struct tmt_container *root, const struct tmt_folder_listing *folder,
		     tmt_marks *format, struct tmt_container **out, struct tmt_error *err);

/* Whether the model was read from the file at `path`. */
bool tmt_model_uses_file(const struct tmt_model *model, const char *path);
