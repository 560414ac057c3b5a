/* The colours of a heat map, in a picture or a terminal.
 *
 * Zero is white. Red deepens evenly up to the map's limit, and blue down to its negative. Outliers
 * go on to nearly black, which they reach at four times the limit. */
#pragma once

#include "model/picture/heat_map.h"

/* The steps from zero to the limit, and to the darkest shade. */
enum { TMT_LIMIT_LEVEL = 24, TMT_TOP_LEVEL = 36 };

/* A shade is one of these, or TMT_SHADE_ZERO plus a level, which has the value's sign. */
enum {
	TMT_SHADE_ZERO = TMT_TOP_LEVEL,
	TMT_SHADE_DEAD = 2 * TMT_TOP_LEVEL + 1,
	TMT_SHADE_EMPTY,
	TMT_SHADE_INFINITE,
	TMT_SHADE_NAN,
	TMT_SHADE_COUNT,
};

struct tmt_colour {
	uint8_t red, green, blue;
};

/* Only zero itself gets TMT_SHADE_ZERO. */
uint8_t tmt_shade_of_value(double value, double limit);

/* The shade of a cell's value, or TMT_SHADE_DEAD where a dead line crosses a cell that is no
 * outlier. Dead lines are marked only if they could be missed, and lie in at most half of the
 * bands. */
uint8_t tmt_shade_of_cell(const struct tmt_heat_map *map, size_t row_band, size_t column_band);

struct tmt_colour tmt_shade_colour(uint8_t shade);
