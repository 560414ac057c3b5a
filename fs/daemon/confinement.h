/* The daemon's sandbox: drops capabilities, and limits files and network with Landlock, as
 * tensormount(1) describes. Both steps confine every thread of the process. They come before
 * mounting, so that no path that they open can lead into the mount. */
#pragma once

#include "open/container.h"

/* Has both steps allow files without a name in the directory `fd`, which may be -1. They may also
 * read and write any other file in it. */
void confinement_allow_unnamed_files(int fd);

/* The first step, while it is not yet known which files the source's headers will name. */
void confine_for_parsing(const struct tmt_container *container);

/* The second step, which keeps only what serving the open container needs. */
void confine_for_serving(const struct tmt_container *container);
