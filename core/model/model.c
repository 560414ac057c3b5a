#include "model/model.h"

struct tmt_model *tmt_model_new(void)
{
	struct tmt_model *model = calloc(1, sizeof(*model));
	return model ? tmt_model_ref(model) : NULL;
}

struct tmt_model *tmt_model_ref(struct tmt_model *model)
{
	model->references++;
	return model;
}

void tmt_model_unref(struct tmt_model *model)
{
	if (!model || --model->references > 0)
		return;
	TMT_FOR_TENSORS(tensor, model)
		tmt_tensor_unref(tensor);
	TMT_FOR_SIDE_FILES(file, model)
	tmt_tensor_unref(file);
	TMT_FOR_ITEMS(struct tmt_source *, source, &model->sources)
		tmt_source_unref(*source);
	TMT_FOR_ITEMS(struct tmt_source *, source, &model->file_sources)
		tmt_source_unref(*source);
	tmt_model_unref(model->original);
	tmt_buffer_free(&model->file_sources);
	tmt_buffer_free(&model->weight_files);
	tmt_buffer_free(&model->files);
	tmt_buffer_free(&model->sources);
	tmt_buffer_free(&model->tensors);
	tmt_buffer_free(&model->skipped);
	tmt_arena_free(&model->arena);
	free(model);
}

struct tmt_model *tmt_model_derive(struct tmt_model *original)
{
	TMT_AUTOMODEL struct tmt_model *model = tmt_model_new();
	if (!model)
		return NULL;
	model->original = tmt_model_ref(original);
	model->format = original->format;
	model->attributes = original->attributes;
	model->attribute_types = original->attribute_types;
	model->prefix = original->prefix;
	model->file_prefix = original->file_prefix;
	tmt_buffer_add_span(&model->skipped, tmt_buffer_span(&original->skipped));
	tmt_buffer_add_span(&model->weight_files, tmt_buffer_span(&original->weight_files));
	return model->skipped.failed || model->weight_files.failed ? NULL : TMT_TAKE(model);
}

struct tmt_model *tmt_model_copy(struct tmt_model *original)
{
	TMT_AUTOMODEL struct tmt_model *model = tmt_model_derive(original);
	if (!model)
		return NULL;
	tmt_buffer_add_span(&model->tensors, tmt_buffer_span(&original->tensors));
	tmt_buffer_add_span(&model->files, tmt_buffer_span(&original->files));
	/* The original holds the references. */
	TMT_FOR_TENSORS(tensor, model)
		tensor->owner = NULL;
	TMT_FOR_SIDE_FILES(file, model)
	file->owner = NULL;
	return model->tensors.failed || model->files.failed ? NULL : TMT_TAKE(model);
}

int tmt_model_check_count(uint64_t count, struct tmt_error *err)
{
	if (count > TMT_MAX_TENSORS)
		return tmt_fail(err, EFBIG, "it has more tensors than the limit of 10 million");
	return 0;
}

int tmt_model_make_parts(struct tmt_model *model, struct tmt_tensor *tensor, uint64_t count,
			 struct tmt_error *err)
{
	TMT_TRY(tmt_model_check_count(count, err));
	tensor->parts = tmt_arena_alloc(&model->arena, count, sizeof(*tensor->parts));
	tensor->part_count = count;
	return tensor->parts ? 0 : tmt_fail_memory(err);
}

int tmt_model_make_shape(struct tmt_model *model, struct tmt_tensor *tensor, struct tmt_span array,
			 struct tmt_error *err)
{
	if (tmt_cbor_kind(array) != TMT_CBOR_ARRAY)
		return tmt_malformed(err, "its 'shape' is missing or not an array");
	uint64_t rank = tmt_cbor_count(array), elements;
	if (rank > TMT_MAX_RANK)
		return tmt_fail(err, EFBIG, "its rank of %" PRIu64 " is over the limit of 64",
				rank);
	uint64_t *shape = tmt_arena_alloc(&model->arena, rank, sizeof(*shape));
	if (!shape)
		return tmt_fail_memory(err);
	tensor->shape = shape;
	tensor->rank = rank;

	TMT_FOR_CBOR_ITEMS(item, array)
		if (!tmt_cbor_uint(item, shape++))
			return tmt_malformed(err, "its shape holds something other than sizes");
	if (!tmt_tensor_count(tensor, &elements))
		return tmt_malformed(err, "its number of elements overflows 64 bits");
	return 0;
}

int tmt_model_add(struct tmt_model *model, const struct tmt_tensor *tensor, struct tmt_error *err)
{
	TMT_TRY(tmt_model_check_count(tmt_model_count(model) + 1, err));
	TMT_FOR_PARTS(part, tensor)
		if (part->size > INT64_MAX)
			part->fault = TMT_SPAN("it is larger than any file can be");
	struct tmt_tensor *added = tmt_buffer_extend(&model->tensors, sizeof(*added));
	if (!added)
		return tmt_fail_memory(err);
	*added = *tensor;
	added->name = added->key;
	return 0;
}

static int skip(struct tmt_model *model, struct tmt_span name, const char *why,
		enum tmt_skip_kind kind, struct tmt_error *err)
{
	TMT_TRY(tmt_model_check_count(TMT_ITEM_COUNT(&model->skipped, struct tmt_skipped) + 1,
				      err));
	struct tmt_skipped skipped = { tmt_arena_copy(&model->arena, name),
				       tmt_arena_printf(&model->arena, "%s", why), kind };
	if (!skipped.name.bytes || !skipped.why)
		return tmt_fail_memory(err);
	tmt_buffer_add(&model->skipped, &skipped, sizeof(skipped));
	return tmt_buffer_check(&model->skipped, err);
}

int tmt_model_skip(struct tmt_model *model, struct tmt_span name, const char *why,
		   struct tmt_error *err)
{
	return skip(model, name, why, TMT_SKIP_UNSUPPORTED, err);
}

int tmt_model_skip_damaged(struct tmt_model *model, struct tmt_span name, const char *why,
			   struct tmt_error *err)
{
	return skip(model, name, why, TMT_SKIP_DAMAGED, err);
}

int tmt_model_skip_object(struct tmt_model *model, struct tmt_span name, const char *why,
			  struct tmt_error *err)
{
	return skip(model, name, why, TMT_SKIP_OBJECT, err);
}

int tmt_model_set_fault(struct tmt_model *model, struct tmt_part *part, const char *why,
			struct tmt_error *err)
{
	part->fault = tmt_arena_copy(&model->arena, tmt_span_of(why));
	return part->fault.bytes ? 0 : tmt_fail_memory(err);
}

int tmt_model_keep(struct tmt_model *model, const struct tmt_buffer *item, struct tmt_span *out,
		   struct tmt_error *err)
{
	TMT_TRY(tmt_buffer_check(item, err));
	*out = tmt_arena_copy(&model->arena, tmt_buffer_span(item));
	return out->bytes ? 0 : tmt_fail_memory(err);
}

int tmt_model_keep_map(struct tmt_model *model, const struct tmt_cbor_map *map,
		       struct tmt_span *out, struct tmt_error *err)
{
	TMT_BUFFER(item);
	tmt_cbor_map_finish(map, &item);
	return tmt_model_keep(model, &item, out, err);
}

struct tmt_span tmt_model_attribute_types(const struct tmt_model *model)
{
	if (model->attribute_types.bytes)
		return model->attribute_types;
	struct tmt_span stored = tmt_cbor_get(model->attributes, TMT_GGUF_TYPES_KEY);
	return tmt_cbor_kind(stored) == TMT_CBOR_MAP ? stored : TMT_NO_SPAN;
}

static int hold(struct tmt_buffer *sources, struct tmt_source *source, struct tmt_error *err)
{
	struct tmt_source **held = tmt_buffer_extend(sources, sizeof(struct tmt_source *));
	if (!held)
		return tmt_fail_memory(err);
	*held = tmt_source_ref(source);
	return 0;
}

int tmt_model_hold(struct tmt_model *model, struct tmt_source *source, struct tmt_error *err)
{
	return hold(&model->sources, source, err);
}

int tmt_model_hold_for_files(struct tmt_model *model, struct tmt_source *source,
			     struct tmt_error *err)
{
	return hold(&model->file_sources, source, err);
}

int tmt_model_absorb(struct tmt_model *model, struct tmt_model *other, struct tmt_error *err)
{
	tmt_buffer_add_span(&model->weight_files, tmt_buffer_span(&other->weight_files));
	TMT_TRY(tmt_buffer_check(&model->weight_files, err));
	tmt_arena_absorb(&model->arena, &other->arena);
	TMT_FOR_ITEMS(struct tmt_source *, source, &other->sources)
		TMT_TRY(tmt_model_hold(model, *source, err));
	tmt_buffer_add_span(&model->skipped, tmt_buffer_span(&other->skipped));
	return tmt_buffer_check(&model->skipped, err);
}
