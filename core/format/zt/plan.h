/* Adapts a model to what a zTensor file can hold, before anything is written. */
#pragma once

#include "format/zt/zt.h"

/* Adapts the model: side files join the tensors, tensors and parts go into the order of their
 * names, attributes into their canonical form, and layouts get the version's spelling. Fails,
 * naming the tensor or attribute, for whatever the version cannot hold. Reads no data but the
 * indices of CSR matrices. */
int tmt_zt_plan(struct tmt_runtime *runtime, struct tmt_model *model,
		const struct tmt_zt_version *version, struct tmt_error *err);
