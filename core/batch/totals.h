/* A model's tensors, parameters and bytes, counted by type from its headers. */
#pragma once

#include "model/model.h"

struct tmt_total {
	struct tmt_span type; /* a dtype, or a layout other than dense; borrowed from the model */
	uint64_t tensors, parameters, size;
};

/* A file can make up any number of types. Beyond this many, the last is "other". */
enum { TMT_MAX_TOTALS = 12 };

struct tmt_totals {
	struct tmt_total all;
	uint64_t stored_size;
	bool has_codes; /* of layers with separate scales, where an element need not be a parameter
			 */
	struct tmt_total types[TMT_MAX_TOTALS]; /* the most parameters first */
	size_t type_count;
};

struct tmt_totals tmt_totals_of(const struct tmt_model *model);
