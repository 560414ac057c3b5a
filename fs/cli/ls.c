/* The command ls: lists tensors from the headers alone. */
#include "base/json.h"
#include "base/units.h"
#include "batch/fold.h"
#include "batch/totals.h"
#include "cli/command.h"
#include "cli/report.h"
#include "messages.h"
#include "model/index.h"
#include "model/paths.h"

#include <malloc.h>

struct listing {
	bool as_tree, shows_encoding;
	struct table table;
	struct tmt_buffer previous_path;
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

/* A folded row has the type and shape of `tensor`, and the size of all that it stands for. */
static void add_row(struct listing *listing, struct tmt_span path, const struct tmt_tensor *tensor,
		    uint64_t size)
{
	struct table *table = &listing->table;
	if (listing->as_tree)
		add_branch(listing, path);
	else
		table_add(table, path);
	report_add_type_cells(table, tensor);
	table_add(table, tmt_span_of(TMT_SHOW_SIZE(size)));
	if (listing->shows_encoding)
		table_add(table, tmt_index_encoding_of(tensor));
	table_end_row(table, tmt_tensor_fault(tensor).bytes ? STYLE_RED : STYLE_PLAIN);
}

static void add_totals(const struct tmt_model *model, struct tmt_buffer *out)
{
	struct tmt_totals totals = tmt_totals_of(model);
	size_t skipped = TMT_ITEM_COUNT(&model->skipped, struct tmt_skipped);
	report_add_counted(out, totals.all.tensors, "tensor");
	tmt_buffer_printf(out, ", %s parameter%s", TMT_SHOW_COUNT(totals.all.parameters),
			  totals.all.parameters == 1 ? "" : "s");
	for (size_t i = 0; totals.type_count > 1 && i < totals.type_count; i++)
		tmt_buffer_printf(out, "%s%s %s%s", i ? ", " : " (",
				  TMT_SHOW_COUNT(totals.types[i].parameters),
				  TMT_SHOW(totals.types[i].type),
				  i + 1 == totals.type_count ? ")" : "");
	tmt_buffer_printf(out, ", %s", TMT_SHOW_SIZE(totals.all.size));
	if (totals.stored_size != totals.all.size)
		tmt_buffer_printf(out, " (%s stored)", TMT_SHOW_SIZE(totals.stored_size));
	if (model->files.len > 0) {
		tmt_buffer_add_string(out, ", ");
		report_add_counted(out, TMT_ITEM_COUNT(&model->files, struct tmt_tensor),
				   "side file");
	}
	if (skipped > 0)
		tmt_buffer_printf(out, ", %zu skipped", skipped);
	tmt_buffer_add_byte(out, '\n');
}

static bool is_all_raw(const struct tmt_model *model)
{
	TMT_FOR_TENSORS(tensor, model)
		if (!tmt_span_is(tmt_index_encoding_of(tensor), "raw"))
			return false;
	return true;
}

static int print_table(const struct invocation *invocation, const struct tmt_model *model,
		       struct tmt_error *err)
{
	TMT_BUFFER(text);
	TMT_BUFFER(sorted);
	TMT_BUFFER(folded);
	TMT_ARENA(arena);
	tmt_index_sort(&sorted, model);
	TMT_TRY(tmt_buffer_check(&sorted, err));
	if (invocation->folds)
		TMT_TRY(tmt_fold(&sorted, &folded, &arena, err));
	/* Folded names are longer, and should still fit 80 columns. */
	struct listing listing = { .table.may_break = invocation->folds,
				   .as_tree = invocation->as_tree,
				   .shows_encoding = !invocation->folds || !is_all_raw(model) };
	table_start(&listing.table, TMT_WORDS("NAME", "DTYPE", "SHAPE", ">SIZE",
					      listing.shows_encoding ? "ENCODING" : NULL));
	TMT_FOR_ITEMS(struct tmt_folded, row, &folded)
		add_row(&listing, row->path, row->first, row->size);
	if (!invocation->folds)
		TMT_FOR_ITEMS(struct tmt_tensor *, tensor, &sorted)
			add_row(&listing, (*tensor)->path, *tensor, tmt_tensor_size(*tensor));
	table_render(&listing.table, &text);
	add_totals(model, &text);
	table_free(&listing.table);
	tmt_buffer_free(&listing.previous_path);
	return messages_output_buffer(&text, err);
}

/* `model` is the container's, or a selection from it. */
static int print_model(const struct invocation *invocation, const struct tmt_container *container,
		       const struct tmt_model *model, bool is_first, struct tmt_error *err)
{
	bool as_json = invocation->as_json;
	TMT_BUFFER(text);
	if (container->file.bytes) {
		tmt_buffer_add_string(&text, is_first ? "" : as_json ? "," : "\n");
		(as_json ? tmt_json_add_string : tmt_buffer_add_escaped)(&text, container->file);
		tmt_buffer_add_string(&text, ":\n");
	}
	if (as_json)
		tmt_index_add_json(&text, model);
	TMT_TRY(messages_output_buffer(&text, err));
	return as_json ? 0 : print_table(invocation, model, err);
}

static int print_all(const struct invocation *invocation, const struct tmt_batch *batch,
		     struct tmt_error *err)
{
	for (size_t i = 0; i < tmt_batch_count(batch); i++) {
		const struct tmt_container *container = tmt_batch_at(batch, i);
		if (!invocation->folds)
			TMT_TRY(tmt_paths_assign(container->model, container->options.tree,
						 container->source->name, err));
		TMT_TRY(print_model(invocation, container, container->model, i == 0, err));
	}
	return 0;
}

/* Leaves out the files in which no tensor is selected. */
static int print_selected(const struct invocation *invocation, const struct tmt_batch *batch,
			  struct tmt_error *err)
{
	for (size_t start = 0, end = 0; start < tmt_selected_count(batch); start = end) {
		const struct tmt_container *container = tmt_selected_at(batch, start)->container;
		TMT_AUTOMODEL struct tmt_model *model = tmt_model_derive(container->model);
		if (!model)
			return tmt_fail_memory(err);
		for (; end < tmt_selected_count(batch) &&
		       tmt_selected_at(batch, end)->container == container;
		     end++) {
			struct tmt_tensor borrowed = *tmt_selected_at(batch, end)->tensor;
			borrowed.owner = NULL;
			tmt_buffer_add(&model->tensors, &borrowed, sizeof(borrowed));
		}
		TMT_TRY(tmt_buffer_check(&model->tensors, err));
		TMT_TRY(print_model(invocation, container, model, start == 0, err));
	}
	return 0;
}

int command_ls(struct invocation *invocation, struct tmt_error *err)
{
	/* Keep freed memory, so that the listing reuses the header's pages. */
	mallopt(M_MMAP_THRESHOLD, 32 * TMT_MIB);
	mallopt(M_TRIM_THRESHOLD, 256 * TMT_MIB);
	TMT_BATCH(batch);
	const char *source = invocation->operands[0];
	size_t glob_count = invocation->operand_count - 1;
	if (invocation->folds && invocation->as_json) {
		tmt_error_set(err, "--fold cannot be combined with --json");
		return messages_wrong_usage("ls", err);
	}
	/* Selecting also gives the tensors their paths, and leaves out the shards of an index. */
	if (glob_count > 0 || invocation->folds)
		TMT_TRY(tmt_batch_select(&batch, source, &invocation->options,
					 invocation->operands + 1, glob_count, err));
	else
		TMT_TRY(tmt_batch_list(&batch, source, &invocation->options, err));
	TMT_TRY(tmt_batch_check_globs(&batch, 1, err));
	bool has_braces = invocation->as_json && batch.root->directory;
	TMT_TRY(messages_output(tmt_span_of(has_braces ? "{" : ""), err));
	TMT_TRY((glob_count > 0 ? print_selected : print_all)(invocation, &batch, err));
	TMT_TRY(messages_output(tmt_span_of(has_braces ? "}\n" : ""), err));
	if (tmt_batch_count(&batch) == 0 && !batch.is_incomplete)
		return tmt_fail(err, ENOENT, "%s: there is no tensor file in it",
				batch.root->source->name);
	return batch.is_incomplete ? EXIT_FAILURE : EXIT_SUCCESS;
}
