/* The model within a tar or zip archive that holds a folder. */
#pragma once

#include "open/container.h"

/* If the container, which has no transforms yet, is such an archive, gives it the model of the
 * folder within, or of that folder's only subfolder. Does nothing for any other container. */
int tmt_archive_open_model(struct tmt_container *container, struct tmt_error *err);
