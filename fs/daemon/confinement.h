/* Giving up what a daemon does not need. tensormount(1) says what that is. Both steps confine every
 * thread of the process, and come before mounting, so that no path leads into the mount. */
#pragma once

#include "open/container.h"

/* The first step, while it is not yet known which files the source's headers will name. */
void confine_for_parsing(const struct tmt_container *container);

/* The second, to what serving the open container takes. */
void confine_for_serving(const struct tmt_container *container);
