/* Chooses what a changed part is stored as a delta of, by encoding a sample of its frames. */
#pragma once

#include "model/tensor.h"
#include "open/options.h"

struct tmt_delta_choice {
	struct tmt_part base;
	struct tmt_stream *stream;	 /* of the base; NULL if the part is better stored whole */
	unsigned width;			 /* of the elements */
	uint64_t delta_size, whole_size; /* estimates, as stored */
};

static inline void tmt_delta_choice_free(struct tmt_delta_choice *choice)
{
	tmt_stream_unref(TMT_TAKE(choice->stream));
}

/* `bytes` replace those of `previous`, a stored part of their size. `out` starts zeroed. Fails only
 * if `bytes` cannot be read, or without memory. */
int tmt_delta_choose(struct tmt_runtime *runtime, const struct tmt_options *options,
		     struct tmt_stream *bytes, const struct tmt_part *previous,
		     struct tmt_delta_choice *out, struct tmt_error *err);
