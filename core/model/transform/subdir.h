/* The transform behind -o subdir=PATH. It keeps the tensors, skipped entries and attributes below
 * that directory, and takes the directory off their names. The attributes that the format defines
 * for the whole model stay too. So do the side files, unless some lie below the directory: then it
 * is a component of a pipeline, and only those stay. */
#pragma once

#include "model/transform/transform.h"

/* What the transform would make of a model, which stays as it is. The result may be empty.
 * `global_attributes` is as in tmt_transform_input. */
int tmt_model_below(struct tmt_model *model, const char *path, bool split_dots,
		    const char *const *global_attributes, struct tmt_model **out,
		    struct tmt_error *err);
