/* Writing a model as the folder that .as/hf shows. */
#pragma once

#include "batch/convert.h"

/* Fails for a destination that cannot take the folder, or may not without `replace`. */
int tmt_convert_check_folder(const struct tmt_conversion *conversion, struct tmt_error *err);

/* All of the folder appears, or nothing. */
int tmt_convert_to_folder(const struct tmt_conversion *conversion, struct tmt_runtime *runtime,
			  struct tmt_model *model, struct tmt_audience audience,
			  struct tmt_error *err);
