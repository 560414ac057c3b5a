/* Runs the helper process that tmt_hdf5_ask() talks to. The sandbox uses these two calls. */
#pragma once

#include "base/buffer.h"

/* Fills an empty buffer with the program's path, and returns it as a string. */
const char *tmt_hdf5_find_helper(struct tmt_buffer *path);

/* Ends the process, so that the next request starts another. False if there has never been one. */
bool tmt_hdf5_retire_helper(void);
