/* Splits a model into the components that its side files list. */
#pragma once

#include "format/hf/shards.h"

/* Adds a tmt_hf_component for each that has tensors, and for the top folder if none has. Even after
 * a failure, the caller releases their models. */
int tmt_hf_add_components(struct tmt_buffer *out, struct tmt_hf_folder *folder,
			  struct tmt_error *err);
