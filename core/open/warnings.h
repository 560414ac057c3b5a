/* Tells the user what a container holds that is not served. */
#pragma once

#include "model/model.h"

/* Logs the name of every array that is skipped or cannot be read, and one line for all the skipped
 * entries that are no arrays. */
void tmt_warn_of_problems(const struct tmt_model *model, const char *path);
