#include "batch/diff/diff.h"

#include "base/log.h"
#include "format/format_hint.h"
#include "model/side_file.h"

#include <math.h>

void tmt_diff_free(struct tmt_diff *diff)
{
	tmt_buffer_free(&diff->tensors);
	tmt_buffer_free(&diff->attributes);
	tmt_buffer_free(&diff->files);
	tmt_buffer_free(&diff->pairs);
	tmt_arena_free(&diff->arena);
	tmt_sides_free(&diff->sides);
}

struct attribute_sink {
	struct tmt_diff *diff;
	struct tmt_span file;
};

static struct tmt_span keep(struct tmt_diff *diff, struct tmt_span span)
{
	struct tmt_span copy = span.bytes ? tmt_arena_copy(&diff->arena, span) : span;
	diff->attributes.failed |= span.bytes && !copy.bytes;
	return copy;
}

static void keep_attribute(void *context, const struct tmt_attribute_difference *difference)
{
	const struct attribute_sink *sink = context;
	struct tmt_diff *diff = sink->diff;
	TMT_BUFFER(key);
	if (difference->tensor) {
		tmt_buffer_add_span(&key, difference->tensor->name);
		tmt_buffer_add_byte(&key, '/');
	}
	tmt_buffer_add_span(&key, difference->key);
	struct tmt_changed_attribute kept = { sink->file, keep(diff, tmt_buffer_span(&key)),
					      keep(diff, difference->a),
					      keep(diff, difference->b) };
	tmt_buffer_add(&diff->attributes, &kept, sizeof(kept));
	diff->attributes.failed |= key.failed;
}

static bool is_gguf(const struct tmt_container *container)
{
	return strcmp(container->model->format, tmt_format_gguf.name) == 0;
}

/* Those of the entries' tensors, or if they have none those of their models. */
static int compare_attributes(struct tmt_diff *diff, const struct tmt_diff_entry *a,
			      const struct tmt_diff_entry *b, struct tmt_error *err)
{
	struct attribute_sink sink = { diff, a->container->file };
	struct tmt_attribute_comparison comparison = {
		is_gguf(a->container) || is_gguf(b->container), keep_attribute, &sink
	};
	if (!a->tensor)
		return tmt_attributes_diff(&comparison, NULL, a->container->model->attributes,
					   b->container->model->attributes, err);
	TMT_BUFFER(first);
	TMT_BUFFER(second);
	TMT_TRY(tmt_attributes_diff(&comparison, a->tensor, tmt_own_attributes(&first, a->tensor),
				    tmt_own_attributes(&second, b->tensor), err));
	return first.failed || second.failed ? tmt_fail_memory(err) : 0;
}

static void add_file(struct tmt_diff *diff, struct tmt_span name, bool is_in_a, bool is_in_b)
{
	struct tmt_changed_file file = { name, { is_in_a, is_in_b } };
	tmt_buffer_add(&diff->files, &file, sizeof(file));
}

static int compare_side_files(struct tmt_diff *diff, struct tmt_error *err)
{
	const struct tmt_container *a = diff->sides.batches[TMT_SIDE_A].root,
				   *b = diff->sides.batches[TMT_SIDE_B].root;
	if (!diff->sides.by_file &&
	    (!tmt_container_holds_side_files(a) || !tmt_container_holds_side_files(b)))
		return 0;
	TMT_FOR_SIDE_FILES(file, a->model)
	{
		const struct tmt_tensor *other = tmt_side_file_find(b->model, file->name);
		bool are_equal = false;
		int rc = other ? tmt_side_files_compare(a->runtime, file, b->runtime, other,
							&are_equal, err) :
				 0;
		if (rc < 0)
			return tmt_fail_in(err, rc, "side file '%s'", TMT_SHOW(file->name));
		if (!are_equal)
			add_file(diff, file->name, true, other);
	}
	TMT_FOR_SIDE_FILES(file, b->model)
	if (!tmt_side_file_find(a->model, file->name))
		add_file(diff, file->name, false, true);
	return 0;
}

/* The container of the same file as `container`, which for two models is simply the other. */
static const struct tmt_container *find_twin(const struct tmt_batch *batch,
					     const struct tmt_container *container)
{
	for (size_t i = 0; i < tmt_batch_count(batch); i++)
		if (tmt_span_equal(tmt_batch_at(batch, i)->file, container->file))
			return tmt_batch_at(batch, i);
	return NULL;
}

static int compare_containers(struct tmt_diff *diff, struct tmt_error *err)
{
	const struct tmt_batch *first = &diff->sides.batches[TMT_SIDE_A],
			       *second = &diff->sides.batches[TMT_SIDE_B];
	for (size_t i = 0; i < tmt_batch_count(first); i++) {
		struct tmt_diff_entry a = { .container = tmt_batch_at(first, i) };
		struct tmt_diff_entry b = { .container = find_twin(second, a.container) };
		if (b.container)
			TMT_TRY(compare_attributes(diff, &a, &b, err));
		else
			add_file(diff, a.container->file, true, false);
	}
	for (size_t i = 0; i < tmt_batch_count(second); i++)
		if (!find_twin(first, tmt_batch_at(second, i)))
			add_file(diff, tmt_batch_at(second, i)->file, false, true);
	return compare_side_files(diff, err);
}

/* llama.cpp's converter widens norms, biases and routers to f32, whichever type it is asked for. */
static bool may_be_widened(const struct tmt_diff_entry *entry)
{
	const struct tmt_tensor *tensor = entry->tensor;
	bool is_gguf_side = !tmt_span_equal(tensor->name, entry->name);
	bool stays_wide = tensor->rank == 1 || tmt_span_contains(tensor->name, ".ffn_gate_inp");
	return is_gguf_side && stays_wide && tmt_dtype_is(tensor->parts->dtype, "f32");
}

/* Drops a change of type that the comparison does not count. */
static void excuse(const struct tmt_comparison *comparison, struct tmt_difference *difference)
{
	if (!difference->has_distance || difference->changes & TMT_CHANGED_VALUES)
		return;
	bool is_excused = comparison->has_tolerance;
	TMT_FOR_ARRAY(entry, difference->pair->sides)
		is_excused |= comparison->pairing.is_gguf && may_be_widened(entry);
	if (is_excused)
		difference->changes = 0;
}

static void mention_codes(const struct tmt_difference *difference)
{
	TMT_FOR_ARRAY(entry, difference->pair->sides)
		if (entry->tensor && entry->tensor->scheme && difference->changes)
			tmt_log_once(
				TMT_NOTICE,
				"%s: layers with separate scales are compared as bytes; -o dtype=f32 compares their values",
				entry->container->source->name);
}

int tmt_diff_run(struct tmt_diff *diff, const struct tmt_comparison *comparison,
		 struct tmt_error *err)
{
	const struct tmt_pairing *pairing = &comparison->pairing;
	bool wants_attributes = !comparison->tensors_only && !pairing->is_gguf;
	bool wants_containers = wants_attributes && pairing->glob_count == 0;
	struct tmt_options options[TMT_SIDES];
	for (int side = 0; side < TMT_SIDES; side++) {
		const struct tmt_transform_options *transform =
			&comparison->options[side].transform;
		bool needs_config = pairing->is_gguf || transform->dtype ||
				    transform->is_dtype_auto || transform->adapters.len > 0;
		options[side] = comparison->options[side];
		options[side].cache_size /= TMT_SIDES;
		options[side].no_side_files = !wants_containers && !needs_config;
	}
	TMT_TRY(tmt_sides_open(&diff->sides, comparison->sources, options, !pairing->is_gguf, err));
	TMT_TRY(tmt_pairs_add(&diff->pairs, &diff->sides, pairing, &diff->arena, err));
	if (wants_containers)
		TMT_TRY(compare_containers(diff, err));
	TMT_TRY(tmt_tensors_diff(&diff->tensors, &diff->pairs, comparison->tolerance,
				 comparison->progress, &diff->arena, err));
	TMT_FOR_ITEMS(struct tmt_difference, difference, &diff->tensors) {
		const struct tmt_diff_entry *a = &difference->pair->sides[TMT_SIDE_A],
					    *b = &difference->pair->sides[TMT_SIDE_B];
		excuse(comparison, difference);
		mention_codes(difference);
		if (wants_attributes && a->tensor && b->tensor)
			TMT_TRY(compare_attributes(diff, a, b, err));
	}
	return diff->attributes.failed || diff->files.failed ? tmt_fail_memory(err) : 0;
}

static double rank_of(const struct tmt_difference *difference)
{
	double relative =
		difference->has_distance ? tmt_distance_relative(&difference->distance) : NAN;
	return isnan(relative) ? -1 : relative;
}

static int compare_ranks(const void *left, const void *right)
{
	const struct tmt_difference *a = left, *b = right;
	double first = rank_of(a), second = rank_of(b);
	return (first < second) - (first > second) ?:
		       tmt_order((uintptr_t)a->pair, (uintptr_t)b->pair);
}

void tmt_diff_sort(struct tmt_diff *diff)
{
	tmt_buffer_sort(&diff->tensors, sizeof(struct tmt_difference), compare_ranks);
}
