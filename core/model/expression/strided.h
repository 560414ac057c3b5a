/* The expression for elements that are picked from a part's decoded bytes, such as a transposed
 * PyTorch tensor or an array within a deflated member of a zip archive. */
#pragma once

#include "model/tensor.h"

struct tmt_strided {
	uint64_t whole_size;	    /* what the stored bytes decode to */
	uint64_t start, span;	    /* the range of that which holds the elements */
	struct tmt_strides strides; /* within that range; of rank 0 if there are no gaps */
};

/* Gives a part this expression. All that it points to is copied into the arena. */
int tmt_part_set_strided(struct tmt_part *part, struct tmt_strided strided, struct tmt_arena *arena,
			 struct tmt_error *err);

/* Strides may repeat a few stored elements billions of times. If they make the part larger than the
 * range that it is picked from, this turns it into that range. */
int tmt_part_drop_repeats(struct tmt_part *part, struct tmt_arena *arena, struct tmt_error *err);
