#include "model/transform/selection.h"

#include "model/attributes.h"
#include "model/glob.h"
#include "model/name.h"

enum verdict { SELECTED, NOT_IN_ONLY, EXCEPTED };

struct selector {
	const struct tmt_transform_input *input;
	bool *has_matched;
	struct tmt_glob_subject subject;
	struct tmt_buffer kept, dropped; /* tmt_span: the sorted names of tensors */
};

static void selector_free(struct selector *selector)
{
	tmt_glob_subject_free(&selector->subject);
	tmt_buffer_free(&selector->kept);
	tmt_buffer_free(&selector->dropped);
}

static size_t count_of(const struct tmt_buffer *globs)
{
	return TMT_ITEM_COUNT(globs, const char *);
}

/* Returns an enum verdict, or a negative errno. */
static int classify(struct selector *selector, struct tmt_span name, struct tmt_error *err)
{
	const struct tmt_transform_options *options = selector->input->options;
	size_t only_count = count_of(&options->only);
	TMT_TRY(tmt_glob_subject_set(&selector->subject, selector->input->file, name, TMT_NO_SPAN,
				     selector->input->split_dots, err));
	bool is_in_only = tmt_globs_match(TMT_ITEMS(&options->only, const char *), only_count,
					  &selector->subject, selector->has_matched);
	if (tmt_globs_match(TMT_ITEMS(&options->except, const char *), count_of(&options->except),
			    &selector->subject, selector->has_matched + only_count))
		return EXCEPTED;
	return is_in_only || only_count == 0 ? SELECTED : NOT_IN_ONLY;
}

static int compare_names(const void *left, const void *right)
{
	return tmt_span_compare(*(const struct tmt_span *)left, *(const struct tmt_span *)right);
}

static int select_tensors(struct selector *selector, struct tmt_model *model, struct tmt_error *err)
{
	size_t kept = 0;
	TMT_FOR_TENSORS(tensor, model) {
		int verdict = classify(selector, tensor->name, err);
		TMT_TRY(verdict);
		tmt_buffer_add(verdict == SELECTED ? &selector->kept : &selector->dropped,
			       &tensor->name, sizeof(tensor->name));
		if (verdict == SELECTED)
			*tmt_model_at(model, kept++) = *tensor;
		else
			tmt_buffer_add(selector->input->hidden, tensor, sizeof(*tensor));
	}
	model->tensors.len = kept * sizeof(struct tmt_tensor);
	tmt_buffer_sort(&selector->kept, sizeof(struct tmt_span), compare_names);
	tmt_buffer_sort(&selector->dropped, sizeof(struct tmt_span), compare_names);
	return selector->kept.failed || selector->dropped.failed ? tmt_fail_memory(err) : 0;
}

static int select_skipped(struct selector *selector, struct tmt_model *model, struct tmt_error *err)
{
	size_t kept = 0;
	TMT_FOR_SKIPPED(entry, model) {
		int verdict = classify(selector, entry->name, err);
		TMT_TRY(verdict);
		if (verdict == SELECTED)
			TMT_ITEMS(&model->skipped, struct tmt_skipped)[kept++] = *entry;
	}
	model->skipped.len = kept * sizeof(struct tmt_skipped);
	return 0;
}

static bool has_name(const struct tmt_buffer *sorted, struct tmt_span name)
{
	const struct tmt_span *found = tmt_name_search(sorted, sizeof(*found), name);
	return found && found->bytes && tmt_span_equal(*found, name);
}

static bool has_name_starting(const struct tmt_buffer *sorted, struct tmt_span start)
{
	const struct tmt_span *found = tmt_name_search(sorted, sizeof(*found), start);
	return found && found->len >= start.len &&
	       memcmp(found->bytes, start.bytes, start.len) == 0;
}

/* Returns 1 or 0, or a negative errno. */
static int keeps_attribute(struct selector *selector, struct tmt_span key, struct tmt_error *err)
{
	const char *last_slash = key.len > 0 ? memrchr(key.bytes, '/', key.len) : NULL;
	if (!last_slash)
		return true;
	/* "NAME/KEY" is an attribute of the tensor NAME, whatever the globs make of the key. */
	for (const char *slash = last_slash; slash;) {
		struct tmt_span owner = { key.bytes, (size_t)(slash - key.bytes) };
		if (has_name(&selector->kept, owner))
			return true;
		if (has_name(&selector->dropped, owner))
			return false;
		slash = memrchr(owner.bytes, '/', owner.len);
	}
	struct tmt_span directory = { key.bytes, (size_t)(last_slash - key.bytes) + 1 };
	int verdict = classify(selector, key, err);
	TMT_TRY(verdict);
	return verdict == SELECTED ||
	       (verdict == NOT_IN_ONLY && has_name_starting(&selector->kept, directory));
}

/* Replaces a map of attributes, or of their GGUF types, by its selected pairs. */
static int select_pairs(struct selector *selector, struct tmt_span *map, struct tmt_error *err)
{
	TMT_BUFFER(pairs);
	tmt_buffer_add_byte(&pairs, TMT_CBOR_MAP << 5 | TMT_CBOR_INDEFINITE);
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(*map);
	for (struct tmt_span key, value; tmt_attributes_next(&cursor, &key, &value);) {
		int keeps = keeps_attribute(selector, key, err);
		TMT_TRY(keeps);
		if (!keeps || tmt_span_is(key, TMT_GGUF_TYPES_KEY))
			continue;
		tmt_cbor_add_text(&pairs, key);
		tmt_buffer_add_span(&pairs, value);
	}
	tmt_buffer_add_byte(&pairs, TMT_CBOR_BREAK);
	return map->bytes ? tmt_model_keep(selector->input->model, &pairs, map, err) : 0;
}

static int apply(const struct tmt_transform_input *input, void *state, struct tmt_error *err)
{
	struct tmt_selection *selection = state;
	struct tmt_model *model = input->model;
	size_t globs = count_of(&input->options->only) + count_of(&input->options->except);
	if (globs == 0)
		return 0;
	if (!(selection->has_matched = tmt_arena_alloc(&model->arena, globs, sizeof(bool))))
		return tmt_fail_memory(err);
	TMT_CLEANUP(selector_free)
	struct selector selector = { .input = input, .has_matched = selection->has_matched };
	TMT_TRY(select_tensors(&selector, model, err));
	TMT_TRY(select_skipped(&selector, model, err));
	/* The recorded types name the attributes that are dropped, so they are selected too. */
	model->attribute_types = tmt_model_attribute_types(model);
	TMT_TRY(select_pairs(&selector, &model->attribute_types, err));
	return select_pairs(&selector, &model->attributes, err);
}

const struct tmt_transform tmt_transform_selection = {
	.state_size = sizeof(struct tmt_selection),
	.apply = apply,
};

int tmt_selection_check_globs(const struct tmt_transform_options *options,
			      const struct tmt_selection *selections, size_t count,
			      struct tmt_error *err)
{
	size_t only_count = count_of(&options->only);
	for (size_t glob = 0; glob < only_count + count_of(&options->except); glob++) {
		bool has_matched = false, is_only = glob < only_count;
		for (size_t i = 0; i < count; i++)
			has_matched |= selections[i].has_matched[glob];
		const char *text =
			is_only ? TMT_ITEMS(&options->only, const char *)[glob] :
				  TMT_ITEMS(&options->except, const char *)[glob - only_count];
		if (!has_matched)
			return tmt_fail(err, ENOENT,
					"no tensor matches '%s=%s'; 'tensormount ls' lists them%s",
					is_only ? "only" : "except", TMT_SHOW(tmt_span_of(text)),
					options->subdir ? " (the glob applies before subdir)" : "");
	}
	return 0;
}
