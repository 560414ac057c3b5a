/* What info prints for people: labelled lines, and then the attributes, cut to the screen's width.
 */
#include "base/json.h"
#include "base/units.h"
#include "cli/info.h"
#include "cli/report.h"

#include <float.h>

enum { LABEL_WIDTH = 14, MIN_WIDTH = 40 };
/* The most lines for a list of names, and for entries that cannot be read. */
enum { MAX_LIST_LINES = 3, MAX_PROBLEMS = 3 };
/* However low the terminal is. */
enum { MIN_ATTRIBUTE_LINES = 8 };
enum { MAX_TYPE_WIDTH = 8, MIN_VALUE_WIDTH = 16, MAX_PIPED_KEY_WIDTH = 160 };
/* On a terminal that is too low, the attributes go side by side if each gets this many columns. */
enum { MIN_PANE_WIDTH = 64, PANE_GAP = 3, MAX_PANES = 4 };
/* No value gets more columns than this, so no more of it is formatted. */
enum { MAX_VALUE_BYTES = 4096 };

struct sheet {
	struct tmt_buffer *out;
	struct screen screen;
	size_t width; /* beside the labels */
};

/* Adds text, escaped, and with "..." in place of what is past `width` columns. Returns its width.
 */
static size_t add_cut(struct tmt_buffer *out, struct tmt_span text, size_t width)
{
	TMT_BUFFER(escaped);
	tmt_buffer_add_escaped(&escaped,
			       (struct tmt_span){ text.bytes, tmt_min(text.len, MAX_VALUE_BYTES) });
	out->failed |= escaped.failed;
	struct tmt_span rest = tmt_buffer_span(&escaped);
	bool is_cut = text.len > MAX_VALUE_BYTES || tmt_utf8_width(rest) > width;
	size_t used = is_cut ? strlen("...") : 0;
	for (size_t len; rest.len > 0 && (len = tmt_utf8_printable_len(rest));
	     rest = tmt_span_after(rest, len)) {
		size_t own = tmt_utf8_width((struct tmt_span){ rest.bytes, len });
		if (used + own > width)
			break;
		tmt_buffer_add(out, rest.bytes, len);
		used += own;
	}
	tmt_buffer_add_string(out, is_cut ? "..." : "");
	return used;
}

static size_t width_of(struct tmt_span text, size_t most)
{
	TMT_BUFFER(ignored);
	return add_cut(&ignored, text, most);
}

static void add_padded(struct tmt_buffer *out, struct tmt_span text, size_t width, size_t gap)
{
	size_t used = add_cut(out, text, width);
	tmt_buffer_printf(out, "%*s", (int)(width - tmt_min(used, width) + gap), "");
}

static struct tmt_buffer *start_line(const struct sheet *sheet, const char *label)
{
	const char *bold = *label ? terminal_style(STDOUT_FILENO, STYLE_BOLD) : "";
	tmt_buffer_printf(sheet->out, "%s%-*s%s", bold, LABEL_WIDTH, label,
			  *bold ? terminal_style(STDOUT_FILENO, STYLE_PLAIN) : "");
	return sheet->out;
}

static void add_line(const struct sheet *sheet, const char *label, struct tmt_span text)
{
	add_cut(start_line(sheet, label), text, sheet->width);
	tmt_buffer_add_byte(sheet->out, '\n');
}

/* `items` holds tmt_spans, which go on a few lines with commas between them. */
static void add_list(const struct sheet *sheet, const char *label, const struct tmt_buffer *items)
{
	const size_t ending = strlen(", and 99999 more");
	size_t count = TMT_ITEM_COUNT(items, struct tmt_span), used = 0, lines = 1;
	sheet->out->failed |= items->failed;
	if (count == 0)
		return;
	struct tmt_buffer *out = start_line(sheet, label);
	for (size_t i = 0; i < count; i++) {
		struct tmt_span item = TMT_ITEMS(items, struct tmt_span)[i];
		size_t width = width_of(item, sheet->width - ending);
		size_t reserve = i + 1 == count ? 0 : lines == MAX_LIST_LINES ? ending : 1;
		if (i > 0 && used + 2 + width + reserve <= sheet->width) {
			tmt_buffer_add_string(out, ", ");
			used += 2;
		} else if (i > 0 && lines++ < MAX_LIST_LINES) {
			tmt_buffer_add_string(out, ",\n");
			start_line(sheet, "");
			used = 0;
		} else if (i > 0) {
			tmt_buffer_printf(out, ", and %zu more", count - i);
			break;
		}
		used += add_cut(out, item, sheet->width - ending);
	}
	tmt_buffer_add_byte(out, '\n');
}

static void add_item(struct tmt_buffer *items, struct tmt_span item)
{
	items->failed |= !item.bytes;
	tmt_buffer_add(items, &item, sizeof(item));
}

static void add_architecture(const struct sheet *sheet, const struct tmt_description *description)
{
	TMT_BUFFER(items);
	TMT_ARENA(arena);
	if (description->architecture.bytes)
		add_item(&items, description->architecture);
	TMT_FOR_EACH(figure, description->figures, description->figure_count) {
		const char *text =
			tmt_arena_printf(&arena, "%s %" PRIu64, figure->name, figure->value);
		add_item(&items, text ? tmt_span_of(text) : TMT_NO_SPAN);
	}
	add_list(sheet, "architecture", &items);
}

static void add_parameters(const struct sheet *sheet, const struct tmt_totals *totals)
{
	struct tmt_buffer *out = start_line(sheet, "parameters");
	size_t type_width = 0;
	tmt_buffer_printf(out, "%s in ", TMT_SHOW_COUNT(totals->all.parameters));
	report_add_counted(out, totals->all.tensors, "tensor");
	if (totals->type_count == 1) {
		tmt_buffer_add_string(out, " of ");
		add_cut(out, totals->types->type, sheet->width / 2);
	}
	tmt_buffer_add_string(out,
			      totals->has_codes ? ", counting codes and scales as stored\n" : "\n");
	TMT_FOR_EACH(total, totals->types, totals->type_count)
		type_width = tmt_max(type_width, width_of(total->type, sheet->width / 2));
	TMT_FOR_EACH(total, totals->types, totals->type_count > 1 ? totals->type_count : 0) {
		add_padded(start_line(sheet, ""), total->type, type_width, 2);
		tmt_buffer_printf(out, "%6s  %8s  ", TMT_SHOW_COUNT(total->parameters),
				  TMT_SHOW_SIZE(total->size));
		report_add_counted(out, total->tensors, "tensor");
		tmt_buffer_add_byte(out, '\n');
	}
}

static void add_size(const struct sheet *sheet, const struct tmt_totals *totals)
{
	tmt_buffer_add_string(start_line(sheet, "size"), TMT_SHOW_SIZE(totals->all.size));
	if (totals->stored_size != totals->all.size)
		tmt_buffer_printf(sheet->out, " (%s stored)", TMT_SHOW_SIZE(totals->stored_size));
	tmt_buffer_add_byte(sheet->out, '\n');
}

static void add_files_and_states(const struct sheet *sheet, const struct info *info)
{
	TMT_BUFFER(files);
	TMT_BUFFER(states);
	TMT_FOR_SIDE_FILES(file, info->model)
	add_item(&files, file->name);
	add_list(sheet, "side files", &files);
	TMT_FOR_STATES(state, &info->history)
		add_item(&states, state->name);
	add_list(sheet, "states", &states);
}

/* `*count` is how many have come under this label so far. */
static void add_problem(const struct sheet *sheet, const char *label, size_t *count,
			struct tmt_span name, struct tmt_span why)
{
	if (++*count > MAX_PROBLEMS)
		return;
	struct tmt_buffer *out = start_line(sheet, *count == 1 ? label : "");
	size_t used = add_cut(out, name, sheet->width / 2);
	tmt_buffer_add_string(out, ": ");
	add_cut(out, why, sheet->width - used - 2);
	tmt_buffer_add_byte(out, '\n');
}

static void add_rest(const struct sheet *sheet, size_t count)
{
	if (count > MAX_PROBLEMS)
		tmt_buffer_printf(start_line(sheet, ""), "and %zu more; --json has all\n",
				  count - MAX_PROBLEMS);
}

static void add_problems(const struct sheet *sheet, const struct tmt_model *model)
{
	size_t skipped = 0, faults = 0;
	TMT_FOR_SKIPPED(entry, model)
		add_problem(sheet, "skipped", &skipped, entry->name, tmt_span_of(entry->why));
	add_rest(sheet, skipped);
	TMT_FOR_TENSORS(tensor, model)
		if (tmt_tensor_fault(tensor).bytes)
			add_problem(sheet, "unreadable", &faults, tensor->name,
				    tmt_tensor_fault(tensor));
	add_rest(sheet, faults);
}

/* An f32 gets the digits that it was probably written with, not those of its double. */
static void add_scalar(struct tmt_buffer *out, struct tmt_span value, bool is_f32)
{
	size_t start = out->len;
	if (!is_f32 || tmt_cbor_kind(value) != TMT_CBOR_FLOAT) {
		tmt_json_add_cbor(out, value);
		return;
	}
	float number = (float)tmt_cbor_number(value);
	for (int digits = FLT_DIG; digits <= FLT_DECIMAL_DIG; digits++) {
		out->len = start;
		tmt_buffer_printf(out, "%.*g", digits, number);
		const char *text = tmt_buffer_string(out);
		if (out->failed || strtof(text + start, NULL) == number)
			break;
	}
}

static void add_value(struct tmt_buffer *out, const struct info_attribute *attribute)
{
	struct tmt_span value = attribute->value, text;
	bool is_f32 = tmt_span_is(attribute->type, "f32") || tmt_span_is(attribute->type, "[f32]");
	if (tmt_cbor_text(value, &text) && text.len > 0 &&
	    tmt_utf8_printable_prefix(text) == text.len) {
		tmt_buffer_add_span(out, text);
	} else if (tmt_cbor_kind(value) == TMT_CBOR_ARRAY) {
		struct tmt_cbor_cursor cursor = tmt_cbor_enter(value);
		tmt_buffer_printf(out, "(%" PRIu64 ")", tmt_cbor_count(value));
		const char *separator = " ";
		for (struct tmt_span member;
		     out->len <= MAX_VALUE_BYTES && tmt_cbor_next(&cursor, &member);
		     separator = ", ") {
			tmt_buffer_add_string(out, separator);
			add_scalar(out, member, is_f32);
		}
	} else {
		add_scalar(out, value, is_f32);
	}
}

/* The widths of an attribute's three columns. */
struct pane {
	size_t key, type, value;
};

static struct pane pane_for(const struct sheet *sheet, const struct info_attribute *attributes,
			    size_t count, size_t width)
{
	struct pane pane = { 0 };
	/* A pipe gets whole keys, to search for. */
	size_t key_room = sheet->screen.is_terminal ? width - 4 - MAX_TYPE_WIDTH - MIN_VALUE_WIDTH :
						      MAX_PIPED_KEY_WIDTH;
	TMT_FOR_EACH(attribute, attributes, count) {
		pane.key = tmt_max(pane.key, width_of(attribute->key, key_room));
		pane.type = tmt_max(pane.type, width_of(attribute->type, MAX_TYPE_WIDTH));
	}
	size_t used = 4 + pane.key + pane.type;
	pane.value = tmt_max(width, used + MIN_VALUE_WIDTH) - used;
	return pane;
}

static void add_attribute(struct tmt_buffer *out, const struct info_attribute *attribute,
			  struct pane pane, bool ends_line)
{
	TMT_BUFFER(value);
	add_value(&value, attribute);
	out->failed |= value.failed;
	add_padded(out, attribute->key, pane.key, 2);
	add_padded(out, attribute->type, pane.type, 2);
	if (ends_line)
		add_cut(out, tmt_buffer_span(&value), pane.value);
	else
		add_padded(out, tmt_buffer_span(&value), pane.value, PANE_GAP);
}

/* The lines that are left for attributes, less their label and the next prompt. */
static size_t lines_left(const struct sheet *sheet)
{
	size_t used = 2;
	TMT_FOR_EACH(byte, sheet->out->bytes, sheet->out->len)
		used += *byte == '\n';
	return tmt_max(sheet->screen.lines, used + MIN_ATTRIBUTE_LINES) - used;
}

static void add_attributes(const struct sheet *sheet, const struct info *info)
{
	const struct info_attribute *all = TMT_ITEMS(&info->attributes, struct info_attribute);
	size_t count = TMT_ITEM_COUNT(&info->attributes, struct info_attribute);
	if (count == 0)
		return;
	size_t width = LABEL_WIDTH + sheet->width - 2;
	size_t room = sheet->screen.is_terminal ? lines_left(sheet) : count;
	size_t pane_count = 1;
	while (room * pane_count < count && pane_count < tmt_min(width / MIN_PANE_WIDTH, MAX_PANES))
		pane_count++;
	size_t shown = tmt_min(count, room * pane_count), height = tmt_divide_up(shown, pane_count);
	struct pane panes[MAX_PANES] = { 0 };
	for (size_t top = 0; top < shown; top += height)
		panes[top / height] = pane_for(sheet, all + top, tmt_min(height, shown - top),
					       (width + PANE_GAP) / pane_count - PANE_GAP);

	tmt_buffer_printf(start_line(sheet, "attributes"), "%zu", count);
	if (shown < count)
		tmt_buffer_printf(sheet->out, ", of which %zu fit here; '| less' shows all", shown);
	tmt_buffer_add_byte(sheet->out, '\n');
	for (size_t line = 0; line < height; line++) {
		tmt_buffer_add_string(sheet->out, "  ");
		for (size_t i = line; i < shown; i += height)
			add_attribute(sheet->out, all + i, panes[i / height], i + height >= shown);
		tmt_buffer_add_byte(sheet->out, '\n');
	}
}

void info_add_text(struct tmt_buffer *out, const struct info *info)
{
	struct sheet sheet = { out, .screen = terminal_screen() };
	sheet.width = tmt_max(sheet.screen.columns, MIN_WIDTH) - LABEL_WIDTH;
	add_line(&sheet, "format", tmt_span_of(info->model->format));
	add_architecture(&sheet, &info->description);
	add_parameters(&sheet, &info->totals);
	if (info->description.quantization.len > 0)
		add_line(&sheet, "quantization", tmt_buffer_span(&info->description.quantization));
	add_size(&sheet, &info->totals);
	add_files_and_states(&sheet, info);
	add_problems(&sheet, info->model);
	add_attributes(&sheet, info);
}
