/* Moves bytes between the order of elements and the order of planes, where plane p has byte p of
 * every element. Uses AVX2 where the processor has it. */
#pragma once

#include "base/util.h"

enum { TMT_MAX_PLANES = 8 };

struct tmt_plane_order {
	unsigned width; /* of an element: 1, 2, 4 or 8 */
	/* Whether each element's top 16 bits are rotated left by one. That gives the exponent of
	 * bf16 and f32 a plane to itself. Not for a width of 1. */
	bool rotates;
};

/* Each of the order's planes has `count` bytes. Nothing may overlap. */
void tmt_planes_split(struct tmt_plane_order order, const uint8_t *elements, size_t count,
		      uint8_t *const *planes);
void tmt_planes_join(struct tmt_plane_order order, const uint8_t *const *planes, size_t count,
		     uint8_t *elements);
