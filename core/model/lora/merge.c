#include "model/lora/merge.h"

#include "base/log.h"
#include "model/expression/conversion.h"
#include "model/lora/layer.h"
#include "model/lora/tensors.h"
#include "model/lora/vocabulary.h"
#include "model/side_file.h"
#include "model/transform/scheme.h"

struct merge {
	struct tmt_lora_adapter adapter;
	struct tmt_lora_base base;
	struct tmt_lora_vocabulary vocabulary;
	struct tmt_buffer claims; /* for each tensor of the base, its const tmt_lora_change * */
};

static void merge_free(struct merge *merge)
{
	tmt_lora_adapter_free(&merge->adapter);
	tmt_lora_base_free(&merge->base);
	tmt_buffer_free(&merge->claims);
}

/* Any layer that stays quantized is a reason, since its names may be why a key matches nothing. */
static int check_not_quantized(const struct tmt_transform_input *input, struct tmt_error *err)
{
	if (input->options->dtype || input->options->is_dtype_auto)
		return 0;
	TMT_FOR_TENSORS(tensor, input->model)
		if (tensor->scheme && tensor->scheme_role == TMT_SCHEME_CODES)
			return tmt_fail(
				err, ENOTSUP,
				"tensor '%s' is quantized with %s, and a quantized base needs "
				"-o dtype, such as dtype=auto",
				TMT_SHOW(tensor->key), tmt_scheme_name(tensor->scheme));
	return 0;
}

static int refuse_unmatched(const struct merge *merge, const struct tmt_lora_change *change,
			    struct tmt_error *err)
{
	TMT_FOR_TENSORS(tensor, merge->base.model)
		if (tensor->scheme && tensor->scheme_role == TMT_SCHEME_CODES)
			return tmt_scheme_refuse(tensor, err);
	if (change->tensors[TMT_LORA_BIAS])
		return tmt_fail(err, ENOENT, "its factor B has a bias, but the base has no '%s'",
				TMT_SHOW(change->name));
	return tmt_fail(err, ENOENT,
			"the base has no tensor '%s': is the adapter for another model?",
			TMT_SHOW(change->name));
}

/* The module of a task, such as a classifier, lies at the top of the model. */
static bool is_task_head(const struct merge *merge, const struct tmt_lora_change *change)
{
	const char *dot = memchr(change->name.bytes, '.', change->name.len);
	struct tmt_span top = { change->name.bytes,
				dot ? (size_t)(dot + 2 - change->name.bytes) : 0 };
	return change->tensors[TMT_LORA_COPY] && top.len <= change->name.len &&
	       tmt_lora_config_saves(&merge->adapter.config, top);
}

/* It gets the type of the base's weights, as it would in a loaded model. */
static int add_task_head(struct merge *merge, struct tmt_lora_change *change, struct tmt_error *err)
{
	struct tmt_tensor added = *change->tensors[TMT_LORA_COPY];
	TMT_FOR_TENSORS(tensor, merge->base.model)
		if (tensor->rank >= 2 && tmt_lora_is_float(tensor) && tmt_lora_is_float(&added)) {
			added.parts = tensor->parts;
			break;
		}
	tmt_log_once(TMT_NOTICE, "%s: the adapter adds the tensor '%s'",
		     merge->base.input->source->name, TMT_SHOW(change->name));
	return tmt_lora_base_add(&merge->base, change->name, added, &change->target, err);
}

static uint64_t elements_of(const struct tmt_lora_change *change)
{
	const struct tmt_tensor *a = tmt_lora_a(change), *b = tmt_lora_b(change),
				*whole = change->tensors[TMT_LORA_COPY]		 ?:
						 change->tensors[TMT_LORA_WHOLE] ?:
						 change->tensors[TMT_LORA_BIAS];
	if (whole)
		return tmt_shape_product(whole->shape, whole->rank);
	return a && a->rank > 0 && b->rank > 0 ?
		       b->shape[0] * tmt_shape_product(a->shape + 1, a->rank - 1) :
		       0;
}

static int find_target(struct merge *merge, struct tmt_lora_change *change, struct tmt_error *err)
{
	struct tmt_lora_base *base = &merge->base;
	TMT_TRY(tmt_lora_base_find(base, change->name, elements_of(change), &change->target, err));
	if (change->target == TMT_NO_TENSOR && is_task_head(merge, change))
		TMT_TRY(add_task_head(merge, change, err));
	if (change->target == TMT_NO_TENSOR)
		return refuse_unmatched(merge, change, err);
	tmt_buffer_resize(&merge->claims, tmt_model_count(base->model) * sizeof(void *));
	TMT_TRY(tmt_buffer_check(&merge->claims, err));
	const struct tmt_lora_change **claim =
		TMT_ITEMS(&merge->claims, const struct tmt_lora_change *) + change->target;
	if (*claim)
		return tmt_fail(err, EINVAL, "it matches the base's '%s', as '%s' does",
				TMT_SHOW(tmt_model_at(base->model, change->target)->key),
				TMT_SHOW((*claim)->name));
	*claim = change;
	return 0;
}

/* Only the number of tokens or of classes may change. */
static int replace(struct merge *merge, const struct tmt_lora_change *change,
		   const struct tmt_tensor *by, struct tmt_error *err)
{
	struct tmt_tensor *tensor = tmt_model_at(merge->base.model, change->target);
	bool fits = tensor->rank == by->rank;
	for (size_t i = 1; fits && i < by->rank; i++)
		fits = tensor->shape[i] == by->shape[i];
	if (fits && by->rank > 0 && tensor->shape[0] != by->shape[0] &&
	    !tmt_lora_vocabulary_has(&merge->base, &merge->vocabulary, change->target)) {
		fits = is_task_head(merge, change);
		if (fits)
			tmt_log_once(
				TMT_WARNING,
				"%s: the adapter changes '%s' from %s to %s, and config.json is not "
				"changed to match",
				merge->base.input->source->name, TMT_SHOW(tensor->key),
				TMT_SHOW_SHAPE(tensor), TMT_SHOW_SHAPE(by));
	}
	if (!fits && !tensor->scheme)
		return tmt_malformed(
			err, "'%s' is %s, but the base's is %s: is the adapter for another model?",
			TMT_SHOW(change->name), TMT_SHOW_SHAPE(by), TMT_SHOW_SHAPE(tensor));
	return tmt_lora_replace(&merge->base, tensor, by, err);
}

static int replace_whole(struct merge *merge, struct tmt_lora_change *change, struct tmt_error *err)
{
	const struct tmt_tensor *by = change->tensors[TMT_LORA_WHOLE];
	return by ? replace(merge, change, by, err) : 0;
}

static int replace_copy(struct merge *merge, struct tmt_lora_change *change, struct tmt_error *err)
{
	const struct tmt_tensor *by = change->tensors[TMT_LORA_COPY];
	return by ? replace(merge, change, by, err) : 0;
}

static int replace_tokens(struct merge *merge, struct tmt_lora_change *change,
			  struct tmt_error *err)
{
	const struct tmt_tensor *rows = change->tensors[TMT_LORA_TOKENS];
	struct tmt_span indices = tmt_lora_config_tokens(&merge->adapter.config, change->module);
	/* A tied head repeats the embedding's tokens. */
	if (!rows || (merge->vocabulary.is_tied && change->target == merge->vocabulary.head &&
		      !indices.bytes))
		return 0;
	return tmt_lora_replace_rows(&merge->base, tmt_model_at(merge->base.model, change->target),
				     indices, rows, err);
}

static int for_each_change(struct merge *merge,
			   int (*step)(struct merge *, struct tmt_lora_change *,
				       struct tmt_error *),
			   struct tmt_error *err)
{
	TMT_FOR_CHANGES(change, &merge->adapter)
	{
		int rc = step(merge, change, err);
		if (rc < 0)
			return tmt_lora_fail_in(err, rc, change);
	}
	return 0;
}

/* A loader that found it would look for an adapter to apply once more. */
static void drop_adapter_config(const struct tmt_transform_input *input)
{
	struct tmt_buffer *files = &input->model->files;
	struct tmt_tensor *file = tmt_side_file_find(input->model, TMT_SPAN("adapter_config.json"));
	if (!file)
		return;
	tmt_buffer_add(input->hidden, file, sizeof(*file));
	files->len -= sizeof(*file);
	memmove(file, file + 1, files->len - (size_t)((char *)file - files->bytes));
}

int tmt_lora_merge(const struct tmt_transform_input *input, struct tmt_span config,
		   struct tmt_model *weights, double scale, struct tmt_error *err)
{
	TMT_CLEANUP(merge_free) struct merge merge = { 0 };
	struct tmt_lora_base *base = &merge.base;
	TMT_TRY(tmt_lora_adapter_read(config, weights, &merge.adapter, err));
	TMT_TRY(check_not_quantized(input, err));
	weights->weight_files.len = 0;
	TMT_TRY(tmt_model_absorb(input->model, weights, err));
	TMT_TRY(tmt_lora_base_open(input, base, err));
	TMT_TRY(tmt_lora_vocabulary_open(base, &merge.adapter, &merge.vocabulary, err));
	TMT_TRY(for_each_change(&merge, find_target, err));

	TMT_TRY(for_each_change(&merge, replace_whole, err));
	tmt_lora_vocabulary_share(base, &merge.vocabulary);
	TMT_TRY(for_each_change(&merge, replace_tokens, err));
	tmt_lora_vocabulary_share(base, &merge.vocabulary);
	TMT_TRY(for_each_change(&merge, replace_copy, err));
	TMT_TRY(tmt_lora_merge_layers(base, &merge.adapter, scale, err));
	if (merge.adapter.config.keeps_tie)
		tmt_lora_vocabulary_share(base, &merge.vocabulary);
	TMT_TRY(tmt_lora_vocabulary_finish(base, &merge.vocabulary, err));
	drop_adapter_config(input);
	return 0;
}
