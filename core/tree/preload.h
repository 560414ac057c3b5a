/* Reading a small file as it is opened, before anyone has asked for its bytes. */
#pragma once

#include "tree/tree.h"

/* Reads the whole file into memory, if it is at most `limit` bytes, cannot change, and is cheap to
 * get from a local disk. Of all the calls for one file only the first can be true, and only if the
 * file has never been read through the page cache. A failure is left for a real read to meet. */
bool tmt_handle_preload(struct tmt_handle *handle, size_t limit, struct tmt_reading *out);
