/* A JSON index, such as model.safetensors.index.json, whose "weight_map" gives each tensor's
 * file. The model is those files together. */
#pragma once

#include "format/format.h"

/* Whether the source looks like a JSON object. */
bool tmt_shard_index_probe(struct tmt_source *source);

/* Fails if a file is missing, or lacks a tensor that the map puts in it. */
int tmt_shard_index_read(struct tmt_runtime *runtime, struct tmt_source *source,
			 struct tmt_model **out, struct tmt_error *err);
