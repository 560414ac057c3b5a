/* The command show: one tensor's corners, statistics, histogram and heat map, on one screen. */
#include "base/log.h"
#include "base/units.h"
#include "cli/array_text.h"
#include "cli/command.h"
#include "cli/plot.h"
#include "cli/progress_bar.h"
#include "cli/report.h"
#include "messages.h"
#include "model/dense.h"
#include "model/f64_reader.h"
#include "model/transform/scheme.h"

enum { NUMPY_WIDTH = 75, NUMPY_PRECISION = 8, LEAST_PRECISION = 2 };
/* What the corners of a matrix take, if no row is wrapped. */
enum { CORNER_LINES = 2 * TMT_EDGE_ITEMS + 1 };
/* All but the bars and the cells: the title, the corners, three lines of figures, two axes, the
 * legend, and the next prompt. */
enum { TEXT_LINES = CORNER_LINES + 8 };
enum { MAX_MAP_LINES = 32, MIN_WIDTH = 20, MAX_NAMED = 3 };

struct page {
	struct screen screen;
	struct canvas canvas;
	bool is_spacious; /* its sections have blank lines between them */
	size_t histogram_lines, map_lines;
};

static struct page page_for(const struct tmt_tensor *tensor)
{
	struct page page = { .screen = terminal_screen() };
	size_t lines = tmt_max(page.screen.lines, 24) - TEXT_LINES;
	page.is_spacious = lines >= 18;
	/* Three blank lines; and a pipe gets the corners wrapped, as NumPy has them. */
	if (page.is_spacious)
		lines -= page.screen.is_terminal ? 3 : 9;
	page.histogram_lines = tmt_min(lines / 4, 6);
	page.map_lines = tmt_min(lines - page.histogram_lines, MAX_MAP_LINES);
	char digits[TMT_U64_DIGITS];
	size_t margin =
		1 + tmt_max(tmt_write_u64(digits, tmt_matrix_of(tensor).rows), strlen("999.9M"));
	page.canvas =
		(struct canvas){ margin,
				 tmt_max(page.screen.columns - 1, margin + MIN_WIDTH) - margin,
				 terminal_has_colour(STDOUT_FILENO), terminal_has_unicode() };
	return page;
}

static void add_title(struct tmt_buffer *out, const struct tmt_tensor *tensor)
{
	struct tmt_matrix matrix = tmt_matrix_of(tensor);
	tmt_buffer_add_string(out, terminal_style(STDOUT_FILENO, STYLE_BOLD));
	tmt_buffer_add_escaped(out, tensor->path);
	tmt_buffer_printf(out, "%s  %s  ", terminal_style(STDOUT_FILENO, STYLE_PLAIN),
			  TMT_SHOW(report_type_of(tensor)));
	tmt_tensor_add_shape(out, tensor);
	if (tensor->rank > 2 && matrix.rows > 0)
		tmt_buffer_printf(out, " as %" PRIu64 " x %" PRIu64, matrix.rows, matrix.columns);
	tmt_buffer_printf(out, "  %s\n", TMT_SHOW_SIZE(tmt_tensor_size(tensor)));
}

static size_t count_lines(const struct tmt_buffer *text, size_t start)
{
	size_t lines = 0;
	for (size_t i = start; i < text->len; i++)
		lines += text->bytes[i] == '\n';
	return lines;
}

/* Adds nothing, and gives false, if it would take more than `most` lines. */
static bool try_array(struct tmt_buffer *out, const struct array *array, size_t width,
		      int precision, size_t most)
{
	size_t start = out->len;
	array_add_text(out, array, width, precision);
	bool fits = count_lines(out, start) <= most;
	out->len = fits ? out->len : start;
	return fits;
}

/* All values if they are few, else the corners. A terminal gets fewer digits rather than more
 * lines. */
static void add_values(struct tmt_buffer *out, const struct page *page,
		       const struct tmt_tensor *tensor, const struct tmt_inspection *found)
{
	bool is_dense = tmt_span_equal(tensor->layout, TMT_DENSE);
	const struct tmt_dtype *dtype =
		is_dense ? tensor->parts->dtype : tmt_dense_exact_dtype(tensor);
	const uint64_t sides[] = { found->map.rows.lines, found->map.columns.lines };
	size_t width = page->screen.is_terminal ? page->screen.columns : NUMPY_WIDTH;
	struct array array = { dtype, tensor->shape, tensor->rank, found->first, false };
	if (sides[0] * sides[1] <= TMT_FIRST_ELEMENTS && tensor->rank <= ARRAY_MAX_RANK &&
	    try_array(out, &array, width, NUMPY_PRECISION, CORNER_LINES))
		return;
	bool is_vector = tensor->rank == 1;
	array = (struct array){ dtype, sides + is_vector, 2 - is_vector, found->corners, true };
	for (int precision = NUMPY_PRECISION;
	     page->screen.is_terminal && precision >= LEAST_PRECISION; precision--)
		if (try_array(out, &array, width, precision, CORNER_LINES))
			return;
	array_add_text(out, &array, width, NUMPY_PRECISION);
}

static void add_index(struct tmt_buffer *out, const struct tmt_tensor *tensor, uint64_t element)
{
	uint64_t stride;
	tmt_tensor_count(tensor, &stride);
	tmt_buffer_add_byte(out, '[');
	for (size_t axis = 0; axis < tensor->rank; axis++) {
		stride /= tensor->shape[axis];
		tmt_buffer_printf(out, "%s%" PRIu64, axis ? ", " : "", element / stride);
		element %= stride;
	}
	tmt_buffer_add_byte(out, ']');
}

static void add_special(struct tmt_buffer *out, const char *name, uint64_t count,
			const struct tmt_tensor *tensor, uint64_t first)
{
	if (count == 0) {
		tmt_buffer_printf(out, "  %s 0", name);
		return;
	}
	tmt_buffer_printf(out, "  %s%s %" PRIu64 ", first at ",
			  terminal_style(STDOUT_FILENO, STYLE_RED), name, count);
	add_index(out, tensor, first);
	tmt_buffer_add_string(out, terminal_style(STDOUT_FILENO, STYLE_PLAIN));
}

/* A band knows only its weakest line, so there may be more than are named. */
static void add_dead_lines(struct tmt_buffer *out, const char *noun,
			   const struct tmt_heat_axis *axis)
{
	size_t named = 0;
	if (axis->dead_count == 0)
		return;
	tmt_buffer_printf(out, "  dead %s%s ", noun, axis->dead_count > 1 ? "s" : "");
	TMT_FOR_EACH(band, axis->bands, axis->band_count)
		if (band->has_dead_line && named++ < MAX_NAMED)
			tmt_buffer_printf(out, "%s%" PRIu64, named > 1 ? "," : "",
					  band->weakest_line);
	tmt_buffer_add_string(out, named > MAX_NAMED ? ",..." : "");
}

static void add_figures(struct tmt_buffer *out, const struct tmt_tensor *tensor,
			const struct tmt_inspection *found)
{
	const struct tmt_stats *stats = &found->stats;
	if (stats->finite > 0)
		tmt_buffer_printf(out, "min %.5g  max %.5g  mean %.5g  std %.5g%s\n", stats->least,
				  stats->greatest, stats->mean, tmt_stats_deviation(stats),
				  tmt_tensor_is_complex(tensor) ? "  (both parts)" : "");
	tmt_buffer_printf(out, "zeros %" PRIu64, stats->zeros);
	add_special(out, "NaN", stats->nans, tensor, found->first_nan);
	add_special(out, "inf", stats->infinities, tensor, found->first_infinity);
	tmt_buffer_add_byte(out, '\n');
	if (stats->finite == stats->zeros)
		return;
	tmt_buffer_add_string(out, "largest at ");
	add_index(out, tensor, found->largest);
	add_dead_lines(out, "row", &found->map.rows);
	add_dead_lines(out, "column", &found->map.columns);
	tmt_buffer_add_byte(out, '\n');
}

static void add_page(struct tmt_buffer *out, const struct page *page,
		     const struct tmt_tensor *tensor, const struct tmt_inspection *found)
{
	const char *gap = page->is_spacious ? "\n" : "";
	add_title(out, tensor);
	add_values(out, page, tensor, found);
	if (found->map.rows.lines * found->map.columns.lines <= 1)
		return;
	tmt_buffer_add_string(out, gap);
	add_figures(out, tensor, found);
	if (found->stats.least < found->stats.greatest) {
		tmt_buffer_add_string(out, gap);
		plot_add_histogram(out, &page->canvas, found, page->histogram_lines);
	}
	tmt_buffer_add_string(out, gap);
	plot_add_heat_map(out, &page->canvas, &found->map);
}

/* A tensor's own name wins over the others that it would match as a glob. */
static int choose(const struct tmt_batch *batch, const char *name, const struct tmt_selected **out,
		  struct tmt_error *err)
{
	size_t count = tmt_selected_count(batch), exact = 0;
	if (count == 0) {
		TMT_TRY(tmt_batch_check_loss(batch, err));
		return tmt_fail(err, ENOENT, "%s: it has no tensors", batch->root->source->name);
	}
	*out = tmt_selected_at(batch, 0);
	TMT_FOR_ITEMS(const struct tmt_selected, selected, &batch->selected)
		if (name && tmt_span_is(selected->tensor->path, name) && exact++ == 0)
			*out = selected;
	if (count == 1 || exact == 1)
		return 0;
	TMT_BUFFER(example);
	report_add_path(&example, *out);
	return tmt_fail(err, EINVAL, "%s: %zu tensors %s; name one, such as '%s'",
			batch->root->source->name, count, name ? "match" : "are in it",
			tmt_buffer_string(&example));
}

int command_show(struct invocation *invocation, struct tmt_error *err)
{
	TMT_BATCH(batch);
	TMT_BUFFER(text);
	TMT_CLEANUP(tmt_inspection_free_at) struct tmt_inspection *found = NULL;
	const struct tmt_selected *selected;
	size_t names = invocation->operand_count - 1;
	PROGRESS_BAR(bar, "measuring");
	TMT_TRY(tmt_batch_select(&batch, invocation->operands[0], &invocation->options,
				 invocation->operands + 1, names, err));
	TMT_TRY(choose(&batch, names ? invocation->operands[1] : NULL, &selected, err));

	const struct tmt_tensor *tensor = selected->tensor;
	struct page page = page_for(tensor);
	int rc = tmt_inspect(selected, page.map_lines * plot_bands_per_line(&page.canvas),
			     page.canvas.width, &bar.progress, &found, err);
	if (rc < 0)
		return tmt_fail_in_tensor(err, rc, selected->container, tensor);
	progress_bar_stop(&bar);
	if (tensor->scheme && tensor->scheme_role == TMT_SCHEME_CODES)
		tmt_log(TMT_WARNING,
			"%s: it is quantized with %s; these are the stored codes, and -o dtype=f32 shows the values",
			selected->container->source->name, tmt_scheme_name(tensor->scheme));
	add_page(&text, &page, tensor, found);
	return messages_output_buffer(&text, err);
}
