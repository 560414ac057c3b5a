/* The command ls: lists tensors from the headers alone. */
#include "base/json.h"
#include "base/units.h"
#include "cli/command.h"
#include "cli/report.h"
#include "messages.h"
#include "model/index.h"
#include "model/paths.h"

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

static void add_row(struct listing *listing, const struct tmt_tensor *tensor)
{
	struct table *table = &listing->table;
	if (listing->as_tree)
		add_branch(listing, tensor->path);
	else
		table_add(table, tensor->path);
	report_add_type_cells(table, tensor);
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

static void add_totals(struct listing *listing, const struct tmt_model *model,
		       struct tmt_buffer *out)
{
	size_t skipped = TMT_ITEM_COUNT(&model->skipped, struct tmt_skipped);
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
	if (model->files.len > 0) {
		tmt_buffer_add_string(out, ", ");
		report_add_counted(out, TMT_ITEM_COUNT(&model->files, struct tmt_tensor),
				   "side file");
	}
	if (skipped > 0)
		tmt_buffer_printf(out, ", %zu skipped", skipped);
	tmt_buffer_add_byte(out, '\n');
}

static int print_table(const struct tmt_model *model, bool as_tree, struct tmt_error *err)
{
	static const char *const headings[] = {
		"NAME", "DTYPE", "SHAPE", ">SIZE", "ENCODING", NULL
	};
	struct listing listing = { .as_tree = as_tree };
	TMT_BUFFER(text);
	table_start(&listing.table, headings);
	TMT_BUFFER(sorted);
	tmt_index_sort(&sorted, model);
	TMT_FOR_ITEMS(struct tmt_tensor *, tensor, &sorted)
		add_row(&listing, *tensor);
	text.failed = sorted.failed;
	table_render(&listing.table, &text);
	add_totals(&listing, model, &text);
	table_free(&listing.table);
	tmt_buffer_free(&listing.previous_path);
	return messages_output_buffer(&text, err);
}

static int print_model(const struct invocation *invocation, const struct tmt_container *container,
		       bool is_first, struct tmt_error *err)
{
	bool as_json = invocation->as_json;
	TMT_BUFFER(text);
	TMT_TRY(tmt_paths_assign(container->model, container->options.tree, container->source->name,
				 err));
	if (container->file.bytes) {
		tmt_buffer_add_string(&text, is_first ? "" : as_json ? "," : "\n");
		(as_json ? tmt_json_add_string : tmt_buffer_add_escaped)(&text, container->file);
		tmt_buffer_add_string(&text, ":\n");
	}
	if (as_json)
		tmt_index_add_json(&text, container->model);
	TMT_TRY(messages_output_buffer(&text, err));
	return as_json ? 0 : print_table(container->model, invocation->as_tree, err);
}

int command_ls(struct invocation *invocation, struct tmt_error *err)
{
	/* Keep freed memory, so that the listing reuses the header's pages. */
	mallopt(M_MMAP_THRESHOLD, 32 * TMT_MIB);
	mallopt(M_TRIM_THRESHOLD, 256 * TMT_MIB);
	TMT_BATCH(batch);
	TMT_TRY(tmt_batch_list(&batch, invocation->operands[0], &invocation->options, err));
	TMT_TRY(tmt_batch_check_globs(&batch, 1, err));
	bool has_braces = invocation->as_json && batch.root->directory;
	TMT_TRY(messages_output(tmt_span_of(has_braces ? "{" : ""), err));
	for (size_t i = 0; i < tmt_batch_count(&batch); i++)
		TMT_TRY(print_model(invocation, tmt_batch_at(&batch, i), i == 0, err));
	TMT_TRY(messages_output(tmt_span_of(has_braces ? "}\n" : ""), err));
	if (tmt_batch_count(&batch) == 0 && !batch.is_incomplete)
		return tmt_fail(err, ENOENT, "%s: there is no tensor file in it",
				batch.root->source->name);
	return batch.is_incomplete ? EXIT_FAILURE : EXIT_SUCCESS;
}
