/* A histogram and a heat map, drawn with characters for stdout. */
#pragma once

#include "batch/inspect.h"

struct canvas {
	size_t margin; /* the columns on the left that hold labels */
	size_t width;  /* the rest */
	bool has_colour, has_unicode;
};

/* The bands of a heat map that one line can show. */
static inline size_t plot_bands_per_line(const struct canvas *canvas)
{
	return canvas->has_colour && canvas->has_unicode ? 2 : 1;
}

/* Adds `height` lines of bars, and one for the axis. The scale is logarithmic, so that a single
 * outlier has a bar. */
void plot_add_histogram(struct tmt_buffer *out, const struct canvas *canvas,
			const struct tmt_inspection *found, size_t height);

/* Adds a line for each plot_bands_per_line() bands, one for the axis and one for the legend. */
void plot_add_heat_map(struct tmt_buffer *out, const struct canvas *canvas,
		       const struct tmt_heat_map *map);
