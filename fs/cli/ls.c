#include "base/json.h"
#include "base/units.h"
#include "cli/command.h"
#include "cli/report.h"
#include "messages.h"
#include "open/transforms.h"
#include "tree/index.h"

#include <malloc.h>

struct type_total {
	struct tmt_span type;
	uint64_t parameters;
};

/* A file can make up any number of types. */
enum { MAX_TYPES = 12 };

struct listing {
	bool as_tree;
	struct table table;
	struct tmt_buffer previous_path;
	uint64_t tensors, parameters, size, stored_size;
	struct type_total types[MAX_TYPES];
	size_t type_count;
};

static void add_indented_name(struct listing *listing, size_t depth, struct tmt_span name)
{
	tmt_buffer_printf(&listing->table.cells, "%*s", (int)(2 * depth), "");
	table_add(&listing->table, name);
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
			table_end_row(&listing->table, STYLE_PLAIN);
		}
		depth++;
		start = end;
	}
	add_indented_name(listing, depth, tmt_span_after(path, start));
	listing->previous_path.len = 0;
	tmt_buffer_add_span(&listing->previous_path, path);
}

static void count_parameters(struct listing *listing, const struct tmt_tensor *tensor)
{
	uint64_t elements;
	if (!tmt_tensor_count(tensor, &elements))
		return;
	listing->parameters += elements;
	struct tmt_span type = report_type_of(tensor);
	size_t i = 0;
	while (i < listing->type_count && !tmt_span_equal(listing->types[i].type, type))
		i++;
	if (i == MAX_TYPES) {
		type = TMT_SPAN("other");
		i--;
	}
	listing->type_count = tmt_max(listing->type_count, i + 1);
	listing->types[i].type = type;
	listing->types[i].parameters += elements;
}

static void add_row(void *context, const struct tmt_tensor *tensor, struct tmt_span path)
{
	struct listing *listing = context;
	struct table *table = &listing->table;
	if (listing->as_tree)
		add_branch(listing, path);
	else
		table_add(table, path);
	table_add(table, report_type_of(tensor));
	tmt_tensor_add_shape(&table->cells, tensor);
	table_end_cell(table);
	table_add(table, tmt_span_of(TMT_SHOW_SIZE(tmt_tensor_size(tensor))));
	table_add(table, tmt_index_encoding_of(tensor));
	table_end_row(table, tmt_tensor_fault(tensor).bytes ? STYLE_RED : STYLE_PLAIN);

	listing->tensors++;
	listing->size += tmt_tensor_size(tensor);
	listing->stored_size += tmt_tensor_stored_size(tensor);
	count_parameters(listing, tensor);
}

static int compare_totals(const void *left, const void *right)
{
	const struct type_total *a = left, *b = right;
	return tmt_order(b->parameters, a->parameters) ?: tmt_span_compare(a->type, b->type);
}

static void add_totals(struct listing *listing, size_t skipped, struct tmt_buffer *out)
{
	report_add_counted(out, listing->tensors, "tensor");
	tmt_buffer_printf(out, ", %s parameter%s", TMT_SHOW_COUNT(listing->parameters),
			  listing->parameters == 1 ? "" : "s");
	qsort(listing->types, listing->type_count, sizeof(*listing->types), compare_totals);
	for (size_t i = 0; listing->type_count > 1 && i < listing->type_count; i++)
		tmt_buffer_printf(out, "%s%s %s%s", i ? ", " : " (",
				  TMT_SHOW_COUNT(listing->types[i].parameters),
				  TMT_SHOW(listing->types[i].type),
				  i + 1 == listing->type_count ? ")" : "");
	tmt_buffer_printf(out, ", %s", TMT_SHOW_SIZE(listing->size));
	if (listing->stored_size != listing->size)
		tmt_buffer_printf(out, " (%s stored)", TMT_SHOW_SIZE(listing->stored_size));
	if (skipped > 0)
		tmt_buffer_printf(out, ", %zu skipped", skipped);
	tmt_buffer_add_byte(out, '\n');
}

static int print_table(struct tmt_tree *tree, const struct tmt_model *model, bool as_tree,
		       struct tmt_error *err)
{
	static const char *const headings[] = {
		"NAME", "DTYPE", "SHAPE", ">SIZE", "ENCODING", NULL
	};
	struct listing listing = { .as_tree = as_tree };
	TMT_BUFFER(text);
	table_start(&listing.table, headings);
	text.failed = !tmt_index_visit(tree, add_row, &listing);
	table_render(&listing.table, &text);
	add_totals(&listing, TMT_ITEM_COUNT(&model->skipped, struct tmt_skipped), &text);
	table_free(&listing.table);
	tmt_buffer_free(&listing.previous_path);
	return messages_output_buffer(&text, err);
}

static int print_json(struct tmt_tree *tree, struct tmt_error *err)
{
	TMT_BUFFER(json);
	tmt_index_add_json(&json, tree);
	return messages_output_buffer(&json, err);
}

struct printer {
	const struct invocation *invocation;
	struct tmt_buffer
		containers; /* const struct tmt_container *: those of a directory so far */
};

static void printer_free(struct printer *printer)
{
	tmt_buffer_free(&printer->containers);
}

/* `path` is absent unless the container is one of a directory's. */
static bool print_container(void *context, struct tmt_tree *tree,
			    const struct tmt_container *container, struct tmt_span path)
{
	struct printer *printer = context;
	bool as_json = printer->invocation->as_json;
	struct tmt_error err;
	TMT_BUFFER(heading);
	if (path.bytes) {
		tmt_buffer_add_string(&heading, printer->containers.len == 0 ? "" :
						as_json			     ? "," :
									       "\n");
		(as_json ? tmt_json_add_string : tmt_buffer_add_escaped)(&heading, path);
		tmt_buffer_add_string(&heading, ":\n");
		tmt_buffer_add(&printer->containers, &container, sizeof(struct tmt_container *));
	}
	int rc = messages_output(tmt_buffer_span(&heading), &err);
	if (rc == 0)
		rc = as_json ? print_json(tree, &err) :
			       print_table(tree, container->model,
					   printer->invocation->given & TAKES_TREE, &err);
	if (rc < 0)
		messages_fail(&err);
	return rc == 0;
}

static int check_listed(const struct tmt_container *directory, const struct tmt_buffer *containers,
			struct tmt_error *err)
{
	TMT_TRY(tmt_buffer_check(containers, err));
	if (containers->len == 0)
		return tmt_fail(err, ENOENT, "%s: there is no tensor file in it",
				directory->source->name);
	return tmt_transforms_check_globs(TMT_ITEMS(containers, const struct tmt_container *),
					  TMT_ITEM_COUNT(containers, struct tmt_container *), err);
}

int command_ls(struct invocation *invocation)
{
	struct tmt_error err;
	TMT_CLEANUP(printer_free) struct printer printer = { .invocation = invocation };
	/* What held the header can then hold the tree, rather than go back and fault in again. */
	mallopt(M_MMAP_THRESHOLD, 32 * TMT_MIB);
	mallopt(M_TRIM_THRESHOLD, 256 * TMT_MIB);
	TMT_AUTOCONTAINER struct tmt_container *container = NULL;
	TMT_AUTOTREE struct tmt_tree *tree = NULL;
	if (tmt_container_open(invocation->operands[0], &invocation->options, &container, &err) <
		    0 ||
	    tmt_transforms_check_own_globs(container, &err) < 0 ||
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
	if (!all_went_well)
		return EXIT_FAILURE;
	return check_listed(container, &printer.containers, &err) < 0 ? messages_fail(&err) :
									EXIT_SUCCESS;
}
