#include "cli/plot.h"

#include "base/units.h"
#include "model/picture/shades.h"
#include "terminal.h"

#include <math.h>
#include <stdio.h>

/* The most columns that one cell of a narrow matrix takes. */
enum { MAX_CELL_WIDTH = 4 };
enum { LABEL_SIZE = 32 };

static void end_line(struct tmt_buffer *out)
{
	while (out->len > 0 && out->bytes[out->len - 1] == ' ')
		out->len--;
	tmt_buffer_add_byte(out, '\n');
}

static void add_margin(struct tmt_buffer *out, const struct canvas *canvas, const char *label)
{
	tmt_buffer_printf(out, "%*s ", (int)canvas->margin - 1, label);
}

/* Writes a label around column `at` of an axis, unless it would touch another. */
static void place_label(char *axis, size_t width, size_t at, const char *label)
{
	size_t len = strlen(label);
	if (len > width)
		return;
	size_t start = tmt_min(at - tmt_min(at, len / 2), width - len);
	size_t from = start - (start > 0), to = tmt_min(start + len + 1, width);
	if (strspn(axis + from, " ") >= to - from)
		for (size_t i = 0; i < len; i++)
			axis[start + i] = label[i];
}

/* Starts a line with `width` spaces for place_label(). NULL without memory. */
static char *start_axis(struct tmt_buffer *out, const struct canvas *canvas, size_t width)
{
	add_margin(out, canvas, "");
	tmt_buffer_printf(out, "%*s", (int)width, "");
	tmt_buffer_string(out);
	return out->failed ? NULL : out->bytes + out->len - width;
}

static void add_value_axis(struct tmt_buffer *out, const struct canvas *canvas,
			   const struct tmt_stats *stats)
{
	size_t width = canvas->width;
	char label[LABEL_SIZE], *axis = start_axis(out, canvas, width);
	if (!axis)
		return;
	snprintf(label, sizeof(label), "%.5g", stats->least);
	place_label(axis, width, 0, label);
	snprintf(label, sizeof(label), "%.5g", stats->greatest);
	place_label(axis, width, width, label);
	if (stats->least < 0 && stats->greatest > 0)
		place_label(axis, width,
			    (size_t)((double)width / (1 - stats->greatest / stats->least)), "0");
	place_label(axis, width, width * 3 / 4, "(log scale)");
	if (!strchr(axis, '('))
		place_label(axis, width, width / 4, "(log scale)");
	end_line(out);
}

void plot_add_histogram(struct tmt_buffer *out, const struct canvas *canvas,
			const struct tmt_inspection *found, size_t height)
{
	static const char *const eighths[2][9] = {
		{ " ", "_", "_", ".", ".", ":", ":", "#", "#" },
		{ " ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█" },
	};
	TMT_AUTOFREE uint64_t *columns = calloc(canvas->width, sizeof(*columns));
	out->failed |= !columns;
	if (!columns)
		return;
	tmt_histogram_columns(&found->histogram, columns, canvas->width);
	uint64_t most = 1;
	TMT_FOR_EACH(count, columns, canvas->width)
		most = tmt_max(most, *count);
	double steps = most > 1 ? (double)(8 * height - 1) / log((double)most) : 0;
	for (size_t line = height; line-- > 0;) {
		add_margin(out, canvas,
			   line + 1 == height	 ? TMT_SHOW_COUNT(most) :
			   line == 0 && most > 1 ? "1" :
						   "");
		TMT_FOR_EACH(count, columns, canvas->width) {
			size_t bar = *count == most ? 8 * height :
				     *count	    ? 1 + (size_t)(log((double)*count) * steps) :
						      0;
			tmt_buffer_add_string(out, eighths[canvas->has_unicode][tmt_min(
							   bar - tmt_min(bar, 8 * line), 8)]);
		}
		end_line(out);
	}
	add_value_axis(out, canvas, &found->stats);
}

/* Without colour, a character shows the magnitude alone. */
static char character_of(uint8_t shade)
{
	if (shade >= TMT_SHADE_DEAD)
		return "_ IN"[shade - TMT_SHADE_DEAD];
	int level = abs(shade - TMT_SHADE_ZERO);
	if (level > TMT_LIMIT_LEVEL)
		return level == TMT_TOP_LEVEL ? '@' : '#';
	return " .:+*"[(4 * level + TMT_LIMIT_LEVEL - 1) / TMT_LIMIT_LEVEL];
}

/* The shade among xterm's 256 colours. The nearest ones would waver in hue. */
static unsigned xterm_colour(uint8_t shade)
{
	static const uint8_t marks[] = { 220, 247, 201, 40 };
	static const uint8_t ramps[2][10] = { { 231, 224, 217, 210, 203, 196, 160, 124, 88, 52 },
					      { 231, 189, 147, 105, 63, 21, 20, 19, 18, 17 } };
	if (shade >= TMT_SHADE_DEAD)
		return marks[shade - TMT_SHADE_DEAD];
	return ramps[shade < TMT_SHADE_ZERO][(abs(shade - TMT_SHADE_ZERO) + 1) * 9 / TMT_TOP_LEVEL];
}

static void add_shade(struct tmt_buffer *out, bool is_background, uint8_t shade)
{
	struct tmt_colour colour = tmt_shade_colour(shade);
	int layer = is_background ? 48 : 38;
	if (terminal_has_true_colour())
		tmt_buffer_printf(out, "\033[%d;2;%u;%u;%um", layer, colour.red, colour.green,
				  colour.blue);
	else
		tmt_buffer_printf(out, "\033[%d;5;%um", layer, xterm_colour(shade));
}

static void add_cell(struct tmt_buffer *out, const struct canvas *canvas, uint8_t upper,
		     uint8_t lower, size_t width)
{
	if (canvas->has_colour)
		add_shade(out, true, lower);
	if (upper != lower)
		add_shade(out, false, upper);
	for (size_t i = 0; i < width; i++)
		if (upper != lower)
			tmt_buffer_add_string(out, "▀");
		else
			tmt_buffer_add_byte(
				out, canvas->has_colour ? ' ' : (unsigned)character_of(upper));
}

static void end_cells(struct tmt_buffer *out)
{
	tmt_buffer_add_string(out, terminal_style(STDOUT_FILENO, STYLE_PLAIN));
}

static void add_column_axis(struct tmt_buffer *out, const struct canvas *canvas,
			    const struct tmt_heat_axis *columns, size_t cell_width)
{
	size_t width = columns->band_count * cell_width;
	char label[LABEL_SIZE], *axis = start_axis(out, canvas, width);
	if (!axis)
		return;
	snprintf(label, sizeof(label), "%" PRIu64, columns->lines - 1);
	place_label(axis, width, 0, "0");
	if (columns->lines > 1)
		place_label(axis, width, width, label);
	for (size_t quarter = 1; columns->band_count >= 16 && quarter < 4; quarter++) {
		size_t band = columns->band_count * quarter / 4;
		snprintf(label, sizeof(label), "%" PRIu64, tmt_heat_band_start(columns, band));
		place_label(axis, width, band * cell_width, label);
	}
	end_line(out);
}

/* `is_used` says which shades the map has. */
static void add_legend(struct tmt_buffer *out, const struct canvas *canvas, double limit,
		       const bool *is_used)
{
	static const struct {
		uint8_t shade;
		const char *name;
	} marks[] = { { TMT_SHADE_DEAD, "dead" },
		      { TMT_SHADE_NAN, "NaN" },
		      { TMT_SHADE_INFINITE, "inf" } };
	add_margin(out, canvas, "");
	if (limit > 0 && canvas->has_colour) {
		tmt_buffer_printf(out, "%.3g ", -limit);
		for (int level = -TMT_LIMIT_LEVEL; level <= TMT_LIMIT_LEVEL; level += 4)
			add_cell(out, canvas, TMT_SHADE_ZERO + level, TMT_SHADE_ZERO + level, 1);
		end_cells(out);
		tmt_buffer_printf(out, " %.3g, darker beyond  ", limit);
	} else if (limit > 0) {
		tmt_buffer_printf(out, "magnitude: .:+* up to %.3g, #@ beyond  ", limit);
	}
	TMT_FOR_ARRAY(mark, marks)
		if (is_used[mark->shade]) {
			add_cell(out, canvas, mark->shade, mark->shade, 1);
			end_cells(out);
			tmt_buffer_printf(out, " %s  ", mark->name);
		}
	end_line(out);
}

void plot_add_heat_map(struct tmt_buffer *out, const struct canvas *canvas,
		       const struct tmt_heat_map *map)
{
	size_t rows = map->rows.band_count, per_line = plot_bands_per_line(canvas);
	size_t cell_width = tmt_min(canvas->width / map->columns.band_count, MAX_CELL_WIDTH);
	bool is_used[TMT_SHADE_COUNT] = { 0 };
	for (size_t row = 0; row < rows; row += per_line) {
		char label[LABEL_SIZE];
		snprintf(label, sizeof(label), "%" PRIu64, tmt_heat_band_start(&map->rows, row));
		add_margin(out, canvas, map->rows.lines > 1 ? label : "");
		for (size_t column = 0; column < map->columns.band_count; column++) {
			uint8_t upper = tmt_shade_of_cell(map, row, column);
			uint8_t lower =
				tmt_shade_of_cell(map, tmt_min(row + per_line, rows) - 1, column);
			is_used[upper] = is_used[lower] = true;
			add_cell(out, canvas, upper, lower, cell_width);
		}
		end_cells(out);
		end_line(out);
	}
	add_column_axis(out, canvas, &map->columns, cell_width);
	add_legend(out, canvas, map->limit, is_used);
}
