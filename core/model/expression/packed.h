/* Elements narrower than a byte that are stored one to a byte, packed as we serve them. */
#pragma once

#include "model/tensor.h"

/* Turns a part of bytes into one of `dtype`, which takes the low bits of each. */
int tmt_part_pack(struct tmt_part *part, const struct tmt_dtype *dtype, struct tmt_arena *arena,
		  struct tmt_error *err);
