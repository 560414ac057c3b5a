#include "model/picture/shades.h"

#include <math.h>

/* With no more lines than this, each is wide enough to be seen in its own shade. */
enum { FEW_LINES = 128 };
enum { LEVELS_PER_STOP = 12 };

uint8_t tmt_shade_of_value(double value, double limit)
{
	if (!isfinite(value))
		return isnan(value) ? TMT_SHADE_NAN : TMT_SHADE_INFINITE;
	if (value == 0)
		return TMT_SHADE_ZERO;
	double ratio = fabs(value) / limit;
	double exact = ratio <= 1 ? ratio * TMT_LIMIT_LEVEL :
				    TMT_LIMIT_LEVEL + log2(fmin(ratio, 4)) / 2 *
							      (TMT_TOP_LEVEL - TMT_LIMIT_LEVEL);
	int level = (int)exact;
	level += level < exact || level == 0;
	return (uint8_t)(TMT_SHADE_ZERO + (value < 0 ? -level : level));
}

static bool is_marked(const struct tmt_heat_axis *axis, size_t band)
{
	return axis->bands[band].has_dead_line && 2 * axis->dead_count <= axis->band_count &&
	       axis->lines > tmt_min(axis->band_count, FEW_LINES);
}

uint8_t tmt_shade_of_cell(const struct tmt_heat_map *map, size_t row_band, size_t column_band)
{
	double value = tmt_heat_map_cell(map, row_band, column_band);
	bool is_crossed = is_marked(&map->rows, row_band) || is_marked(&map->columns, column_band);
	return is_crossed && fabs(value) <= map->limit ? TMT_SHADE_DEAD :
							 tmt_shade_of_value(value, map->limit);
}

static uint8_t blend(int from, int to, int step)
{
	return (uint8_t)(from + (to - from) * step / LEVELS_PER_STOP);
}

struct tmt_colour tmt_shade_colour(uint8_t shade)
{
	static const struct tmt_colour marks[] = {
		{ 255, 215, 0 }, { 160, 160, 160 }, { 255, 0, 255 }, { 0, 230, 0 }
	};
	static const struct tmt_colour stops[2][TMT_TOP_LEVEL / LEVELS_PER_STOP + 1] = {
		{ { 255, 255, 255 }, { 245, 160, 140 }, { 215, 45, 40 }, { 70, 0, 10 } },
		{ { 255, 255, 255 }, { 140, 185, 240 }, { 30, 100, 210 }, { 0, 10, 70 } },
	};
	if (shade >= TMT_SHADE_DEAD)
		return marks[shade - TMT_SHADE_DEAD];
	int level = abs(shade - TMT_SHADE_ZERO), stop = (level - 1) / LEVELS_PER_STOP;
	const struct tmt_colour *from = &stops[shade < TMT_SHADE_ZERO][stop], *to = from + 1;
	int step = level - stop * LEVELS_PER_STOP;
	return (struct tmt_colour){ blend(from->red, to->red, step),
				    blend(from->green, to->green, step),
				    blend(from->blue, to->blue, step) };
}
