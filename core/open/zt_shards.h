/* Finding the files that a zTensor 2 container keeps parts in. */
#pragma once

#include "format/zt/zt.h"

/* Gives each part in a shard its source. A shard that is missing or wrong is warned of, and its
 * parts get a fault; a server that cannot be reached is a failure. Does nothing for a model
 * without shards. */
int tmt_zt_shards_resolve(struct tmt_runtime *runtime, struct tmt_source *root,
			  struct tmt_model *model, struct tmt_error *err);
