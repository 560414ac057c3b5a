#include "base/json.h"
#include "base/units.h"
#include "command.h"
#include "messages.h"
#include "tree/index.h"

enum column { NAME, DTYPE, SHAPE, SIZE, ENCODING, COLUMNS };

/* One very long name should not push every other row's columns off the screen. */
enum { MAX_PADDED_WIDTH = 80 };

struct listing {
	bool as_tree;
	struct tmt_buffer cells; /* row after row, each with a NUL behind it */
	size_t widths[COLUMNS];
	struct tmt_buffer previous_path;
	uint64_t tensors, parameters, size, stored_size;
};

/* In characters, which is what a terminal shows of nearly all names. */
static size_t width_of(struct tmt_span text)
{
	size_t width = 0;
	for (size_t i = 0; i < text.len; i++)
		width += (text.bytes[i] & 0xc0) != 0x80;
	return width;
}

/* Ends the cell that was begun at `start`, and returns where the next begins. */
static size_t end_cell(struct listing *listing, enum column column, size_t start)
{
	size_t width = width_of(tmt_span_after(tmt_buffer_span(&listing->cells), start));
	if (width <= MAX_PADDED_WIDTH)
		listing->widths[column] = tmt_max(listing->widths[column], width);
	tmt_buffer_add_byte(&listing->cells, '\0');
	return listing->cells.len;
}

static void add_cell(struct listing *listing, enum column column, struct tmt_span text)
{
	size_t start = listing->cells.len;
	tmt_buffer_add_escaped(&listing->cells, text);
	end_cell(listing, column, start);
}

static void add_indented_name(struct listing *listing, size_t depth, struct tmt_span name)
{
	size_t start = listing->cells.len;
	tmt_buffer_printf(&listing->cells, "%*s", (int)(2 * depth), "");
	tmt_buffer_add_span(&listing->cells, name);
	end_cell(listing, NAME, start);
}

/* Adds a row for each directory that the previous tensor was not in, then the tensor's name. */
static void add_branch(struct listing *listing, struct tmt_span path)
{
	struct tmt_span previous = tmt_buffer_span(&listing->previous_path);
	size_t depth = 0, start = 0;
	for (size_t end = 1; end <= path.len; end++) {
		if (path.bytes[end - 1] != '/')
			continue;
		if (previous.len < end || memcmp(previous.bytes, path.bytes, end) != 0) {
			add_indented_name(listing, depth,
					  (struct tmt_span){ path.bytes + start, end - start });
			for (enum column column = NAME + 1; column < COLUMNS; column++)
				add_cell(listing, column, TMT_SPAN(""));
		}
		depth++;
		start = end;
	}
	add_indented_name(listing, depth, tmt_span_after(path, start));
	listing->previous_path.len = 0;
	tmt_buffer_add_span(&listing->previous_path, path);
}

static void add_row(void *context, const struct tmt_tensor *tensor, struct tmt_span path)
{
	struct listing *listing = context;
	if (listing->as_tree)
		add_branch(listing, path);
	else
		add_cell(listing, NAME, path);
	bool is_dense = tmt_span_equal(tensor->layout, TMT_DENSE);
	add_cell(listing, DTYPE, is_dense ? tmt_index_type_of(tensor) : tensor->layout);
	size_t start = listing->cells.len;
	tmt_tensor_add_shape(&listing->cells, tensor);
	end_cell(listing, SHAPE, start);
	add_cell(listing, SIZE, tmt_span_of(TMT_SHOW_SIZE(tmt_tensor_size(tensor))));
	add_cell(listing, ENCODING, tmt_index_encoding_of(tensor));

	uint64_t elements;
	listing->tensors++;
	listing->parameters += tmt_tensor_count(tensor, &elements) ? elements : 0;
	listing->size += tmt_tensor_size(tensor);
	listing->stored_size += tmt_tensor_stored_size(tensor);
}

static void add_spaces(struct tmt_buffer *out, size_t count)
{
	char *room = tmt_buffer_extend(out, count);
	if (room)
		memset(room, ' ', count);
}

static void lay_out(const struct listing *listing, struct tmt_buffer *out)
{
	size_t owed = 0; /* spaces, which are written only if something follows them */
	for (size_t at = 0, index = 0; at < listing->cells.len; index++) {
		enum column column = index % COLUMNS;
		struct tmt_span cell = tmt_span_of(listing->cells.bytes + at);
		size_t padding =
			listing->widths[column] - tmt_min(width_of(cell), listing->widths[column]);
		at += cell.len + 1;
		if (cell.len > 0)
			add_spaces(out, owed + (column == SIZE ? padding : 0));
		tmt_buffer_add_span(out, cell);
		owed = 2 + (column == SIZE ? 0 : padding);
		if (column == COLUMNS - 1) {
			tmt_buffer_add_byte(out, '\n');
			owed = 0;
		}
	}
}

static void add_totals(const struct listing *listing, size_t skipped, struct tmt_buffer *out)
{
	tmt_buffer_printf(out, "%" PRIu64 " tensor%s, %" PRIu64 " elements, %s", listing->tensors,
			  listing->tensors == 1 ? "" : "s", listing->parameters,
			  TMT_SHOW_SIZE(listing->size));
	if (listing->stored_size != listing->size)
		tmt_buffer_printf(out, " (%s stored)", TMT_SHOW_SIZE(listing->stored_size));
	if (skipped > 0)
		tmt_buffer_printf(out, ", %zu skipped", skipped);
	tmt_buffer_add_byte(out, '\n');
}

static int print_table(struct tmt_tree *tree, const struct tmt_catalog *catalog, bool as_tree,
		       struct tmt_error *err)
{
	static const char *const headings[COLUMNS] = { "NAME", "DTYPE", "SHAPE", "SIZE",
						       "ENCODING" };
	struct listing listing = { .as_tree = as_tree };
	TMT_BUFFER(text);
	for (enum column column = NAME; column < COLUMNS; column++)
		add_cell(&listing, column, tmt_span_of(headings[column]));
	text.failed = !tmt_index_visit(tree, add_row, &listing) || listing.cells.failed;
	if (!text.failed)
		lay_out(&listing, &text);
	add_totals(&listing, TMT_ITEM_COUNT(&catalog->skipped, struct tmt_skipped), &text);
	tmt_buffer_free(&listing.cells);
	tmt_buffer_free(&listing.previous_path);
	TMT_TRY(tmt_buffer_check(&text, err));
	return messages_output(tmt_buffer_span(&text), err);
}

static int print_json(struct tmt_tree *tree, struct tmt_error *err)
{
	TMT_BUFFER(json);
	tmt_index_add_json(&json, tree);
	TMT_TRY(tmt_buffer_check(&json, err));
	return messages_output(tmt_buffer_span(&json), err);
}

struct printer {
	const struct invocation *invocation;
	size_t printed;
};

/* `path` is absent unless the container is one of a directory's. */
static bool print_container(void *context, struct tmt_tree *tree,
			    const struct tmt_container *container, struct tmt_span path)
{
	struct printer *printer = context;
	bool as_json = printer->invocation->as_json;
	struct tmt_error err;
	TMT_BUFFER(heading);
	if (path.bytes) {
		tmt_buffer_add_string(&heading, printer->printed++ == 0 ? "" :
						as_json			? "," :
									  "\n");
		(as_json ? tmt_json_add_string : tmt_buffer_add_escaped)(&heading, path);
		tmt_buffer_add_string(&heading, ":\n");
	}
	int rc = messages_output(tmt_buffer_span(&heading), &err);
	if (rc == 0)
		rc = as_json ? print_json(tree, &err) :
			       print_table(tree, container->catalog, printer->invocation->as_tree,
					   &err);
	if (rc < 0)
		messages_fail(&err);
	return rc == 0;
}

int command_ls(struct invocation *invocation)
{
	struct tmt_error err;
	struct printer printer = { invocation, 0 };
	TMT_AUTOCONTAINER struct tmt_container *container = NULL;
	TMT_AUTOTREE struct tmt_tree *tree = NULL;
	if (tmt_container_open(invocation->operands[0], &invocation->options, &container, &err) <
		    0 ||
	    tmt_tree_new(container, &tree, &err) < 0)
		return messages_fail(&err);
	if (!container->directory)
		return print_container(&printer, tree, container, TMT_NO_SPAN) ? EXIT_SUCCESS :
										 EXIT_FAILURE;

	if (invocation->as_json && messages_output(TMT_SPAN("{"), &err) < 0)
		return messages_fail(&err);
	bool all_went_well = tmt_index_visit_containers(tree, print_container, &printer);
	if (invocation->as_json && messages_output(TMT_SPAN("}\n"), &err) < 0)
		return messages_fail(&err);
	return all_went_well ? EXIT_SUCCESS : EXIT_FAILURE;
}
