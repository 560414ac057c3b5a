/* Lets a zTensor file be read while others append to it, and tells an append from an overwrite. */
#pragma once

#include "format/zt/zt.h"

/* Readers take a change to this many bytes at the end of a finished file for an overwrite. */
enum { TMT_WATCHED_END = 4096 };

/* From now on, tmt_source_check() passes for as long as `source` keeps the blobs of `model`,
 * which was read from it. Does nothing unless it is a local file. Call it before the source is
 * shared. */
int tmt_appends_allow(struct tmt_runtime *runtime, struct tmt_source *source,
		      const struct tmt_model *model, struct tmt_error *err);
