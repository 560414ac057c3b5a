/* Finds the known word closest to a mistyped one, for "did you mean" hints. */
#pragma once

#include "base/span.h"

struct tmt_guess {
	struct tmt_span typed;
	const char *best; /* NULL until a candidate is close enough */
	size_t distance;
};

/* Keeps `candidate`, which is borrowed, if it is the closest so far. */
void tmt_guess_consider(struct tmt_guess *guess, const char *candidate);
