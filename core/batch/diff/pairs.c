#include "batch/diff/pairs.h"

#include "base/log.h"
#include "batch/diff/gguf.h"
#include "format/raw.h"
#include "model/glob.h"
#include "source/url.h"

struct pairer {
	const struct tmt_pairing *pairing;
	struct tmt_buffer entries[TMT_SIDES]; /* tmt_diff_entry */
	struct tmt_glob_subject subject;
	bool *has_matched; /* for each glob */
	bool ran_out_of_memory;
};

static void pairer_free(struct pairer *pairer)
{
	TMT_FOR_ARRAY(entries, pairer->entries)
		tmt_buffer_free(entries);
	tmt_glob_subject_free(&pairer->subject);
	free(pairer->has_matched);
}

static bool matches(struct pairer *pairer, const struct tmt_container *container,
		    struct tmt_span name)
{
	struct tmt_error ignored;
	if (tmt_glob_subject_set(&pairer->subject, container->file, name, TMT_NO_SPAN,
				 container->options.tree, &ignored) < 0) {
		pairer->ran_out_of_memory = true;
		return false;
	}
	return tmt_globs_match((const char *const *)pairer->pairing->globs,
			       pairer->pairing->glob_count, &pairer->subject, pairer->has_matched);
}

static bool is_selected(struct pairer *pairer, const struct tmt_pair *pair)
{
	if (pairer->pairing->glob_count == 0)
		return true;
	bool is_matched = false;
	TMT_FOR_ARRAY(entry, pair->sides)
		if (entry->tensor) {
			is_matched |= matches(pairer, entry->container, entry->name);
			is_matched |= matches(pairer, entry->container, entry->tensor->name);
		}
	return is_matched;
}

static void count_loss(struct pairer *pairer, struct tmt_batch *batch)
{
	batch->loss = (struct tmt_loss){ 0 };
	for (size_t i = 0; i < tmt_batch_count(batch); i++) {
		const struct tmt_container *container = tmt_batch_at(batch, i);
		TMT_FOR_SKIPPED(entry, container->model)
			if (entry->kind != TMT_SKIP_OBJECT &&
			    matches(pairer, container, entry->name))
				tmt_loss_add(&batch->loss, container, entry);
	}
}

static int check_globs(struct pairer *pairer, struct tmt_sides *sides, struct tmt_error *err)
{
	const struct tmt_pairing *pairing = pairer->pairing;
	for (int side = 0; side < TMT_SIDES && pairing->glob_count > 0; side++)
		count_loss(pairer, &sides->batches[side]);
	if (pairer->ran_out_of_memory)
		return tmt_fail_memory(err);
	/* A glob may be a URL with a password that was given in the wrong place. */
	TMT_BUFFER(shown);
	for (size_t i = 0; i < pairing->glob_count; i++)
		if (!pairer->has_matched[i])
			return tmt_fail(
				err, ENOENT,
				"no tensor matches '%s' on either side; 'tensormount ls' lists them",
				tmt_url_add_public(&shown, pairing->globs[i]));
	return 0;
}

static int compare_names(struct tmt_span a, struct tmt_span b)
{
	return tmt_span_compare_natural(a, b) ?: tmt_span_compare(a, b);
}

static int compare_places(const struct tmt_diff_entry *a, const struct tmt_diff_entry *b)
{
	int order = a->container == b->container ?
			    0 :
			    compare_names(a->container->file, b->container->file);
	return order ?: compare_names(a->name, b->name);
}

/* Tensors of one name stay in their order, and so pair up first with first. */
static int compare_entries(const void *left, const void *right)
{
	const struct tmt_diff_entry *a = left, *b = right;
	return compare_places(a, b) ?: tmt_order((uintptr_t)a->tensor, (uintptr_t)b->tensor);
}

static void add_entries(struct tmt_buffer *entries, const struct tmt_batch *batch)
{
	for (size_t i = 0; i < tmt_batch_count(batch); i++)
		TMT_FOR_TENSORS(tensor, tmt_batch_at(batch, i)->model) {
			struct tmt_diff_entry entry = { tmt_batch_at(batch, i), tensor,
							tensor->name };
			tmt_buffer_add(entries, &entry, sizeof(entry));
		}
}

static bool is_raw_file(const struct tmt_container *container)
{
	return container->model->format == tmt_format_raw.name && !container->folder;
}

/* Who names a tensor's file means to compare that with the one tensor of the other side. */
static void pair_lone_tensors(struct pairer *pairer)
{
	struct tmt_diff_entry *lone[TMT_SIDES];
	for (int side = 0; side < TMT_SIDES; side++) {
		if (TMT_ITEM_COUNT(&pairer->entries[side], struct tmt_diff_entry) != 1)
			return;
		lone[side] = TMT_ITEMS(&pairer->entries[side], struct tmt_diff_entry);
	}
	if (is_raw_file(lone[TMT_SIDE_A]->container))
		lone[TMT_SIDE_B]->name = lone[TMT_SIDE_A]->name;
	else if (is_raw_file(lone[TMT_SIDE_B]->container))
		lone[TMT_SIDE_A]->name = lone[TMT_SIDE_B]->name;
}

/* Returns how many names both sides have. */
static size_t merge(struct pairer *pairer, struct tmt_buffer *pairs)
{
	const struct tmt_diff_entry *next[TMT_SIDES];
	size_t left[TMT_SIDES], shared = 0;
	for (int side = 0; side < TMT_SIDES; side++) {
		tmt_buffer_sort(&pairer->entries[side], sizeof(**next), compare_entries);
		next[side] = TMT_ITEMS(&pairer->entries[side], struct tmt_diff_entry);
		left[side] = TMT_ITEM_COUNT(&pairer->entries[side], struct tmt_diff_entry);
	}
	while (left[TMT_SIDE_A] > 0 || left[TMT_SIDE_B] > 0) {
		int order =
			left[TMT_SIDE_A] == 0 ? 1 :
			left[TMT_SIDE_B] == 0 ? -1 :
						compare_places(next[TMT_SIDE_A], next[TMT_SIDE_B]);
		struct tmt_pair pair = { 0 };
		for (int side = 0; side < TMT_SIDES; side++)
			if (side == TMT_SIDE_A ? order <= 0 : order >= 0) {
				pair.sides[side] = *next[side]++;
				left[side]--;
			}
		shared += order == 0;
		if (is_selected(pairer, &pair))
			tmt_buffer_add(pairs, &pair, sizeof(pair));
	}
	return shared;
}

int tmt_pairs_add(struct tmt_buffer *pairs, struct tmt_sides *sides,
		  const struct tmt_pairing *pairing, struct tmt_arena *arena, struct tmt_error *err)
{
	TMT_CLEANUP(pairer_free)
	struct pairer pairer = { pairing,
				 .has_matched = calloc(pairing->glob_count + 1, sizeof(bool)) };
	if (!pairer.has_matched)
		return tmt_fail_memory(err);
	if (pairing->is_gguf)
		TMT_TRY(tmt_gguf_entries_add(pairer.entries, sides, arena, err));
	for (int side = 0; side < TMT_SIDES; side++) {
		if (!pairing->is_gguf)
			add_entries(&pairer.entries[side], &sides->batches[side]);
		TMT_TRY(tmt_buffer_check(&pairer.entries[side], err));
	}
	pair_lone_tensors(&pairer);
	bool shares_names = merge(&pairer, pairs) > 0;
	if (!shares_names && !pairing->is_gguf && tmt_gguf_is_one_side(sides))
		tmt_log(TMT_NOTICE,
			"no name is on both sides; --pair gguf pairs those of Hugging Face with those of llama.cpp");
	if (!shares_names && pairing->is_gguf)
		return tmt_fail(
			err, ENOENT,
			"--pair gguf finds no tensor that both sides have; it needs the names of Hugging Face, such as model.layers.0.mlp.up_proj.weight, on one side and those of llama.cpp on the other");
	TMT_TRY(tmt_buffer_check(pairs, err));
	return check_globs(&pairer, sides, err);
}
