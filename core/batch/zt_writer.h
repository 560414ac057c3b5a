/* Writes a whole zTensor file in one pass. With zTensor 2, no compression and no alignment asked
 * for, the bytes are those of upstream's canonical writer. */
#pragma once

#include "batch/output.h"
#include "format/zt/plan.h"
#include "store/new_file.h"

/* The model has been through tmt_zt_plan(), and `output` writes to the empty `file`. `alignment`
 * is 0 for the usual one. A tensor that fails its digest in the source is an error. */
int tmt_zt_write(struct tmt_runtime *runtime, const struct tmt_model *model,
		 const struct tmt_options *options, uint64_t alignment, struct tmt_new_file *file,
		 struct tmt_output *output, struct tmt_error *err);
