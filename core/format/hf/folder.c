#include "format/hf/folder.h"

#include "base/json.h"
#include "base/path.h"
#include "format/export.h"
#include "format/hf/components.h"
#include "model/attributes.h"
#include "model/wanted.h"
#include "stream/layout/concat.h"

#define SUFFIX ".safetensors"

struct tmt_hf_folder *tmt_hf_folder_ref(struct tmt_hf_folder *folder)
{
	folder->references++;
	return folder;
}

void tmt_hf_folder_unref(struct tmt_hf_folder *folder)
{
	if (!folder || --folder->references > 0)
		return;
	TMT_FOR_HF_FILES(file, folder)
	tmt_model_unref(file->shard);
	tmt_buffer_free(&folder->files);
	tmt_arena_free(&folder->arena);
	tmt_model_unref(folder->model);
	free(folder);
}

int tmt_hf_file_open(const struct tmt_hf_folder *folder, const struct tmt_hf_file *file,
		     struct tmt_stream **out, struct tmt_error *err)
{
	struct tmt_runtime *runtime = folder->runtime;
	if (file->failure)
		return tmt_fail(err, ENOTSUP, "%s", file->failure);
	if (file->side_file)
		return tmt_part_open(runtime, file->side_file->parts, out, err);
	if (file->original)
		return tmt_range_open(runtime, file->original, 0, file->size, out, err);
	if (file->shard)
		return tmt_export_open(&tmt_format_safetensors, runtime, file->shard,
				       folder->settings.verify, out, err);
	TMT_CONCAT(text);
	tmt_buffer_add_span(&text.header, file->text);
	return tmt_concat_open(runtime, &text, out, err);
}

/* Works out its size. Takes a reference to its shard. */
static int add_file(struct tmt_hf_folder *folder, struct tmt_hf_file file, struct tmt_error *err)
{
	TMT_AUTOSTREAM struct tmt_stream *stream = NULL;
	int rc = 0;
	if (file.shard) {
		TMT_FOR_TENSORS(tensor, file.shard)
			rc = rc ?: tmt_wanted_check(tensor, err);
		rc = rc ?: tmt_hf_file_open(folder, &file, &stream, err);
	}
	if (rc == -ENOTSUP && (file.failure = tmt_arena_printf(&folder->arena, "%s", err->text)))
		rc = 0;
	TMT_TRY(rc);
	file.size = file.side_file ? file.side_file->parts->size :
		    file.original  ? file.original->size :
		    stream	   ? stream->size :
				     file.text.len;
	struct tmt_hf_file *added =
		file.path ? tmt_buffer_extend(&folder->files, sizeof(file)) : NULL;
	if (!added)
		return tmt_fail_memory(err);
	*added = file;
	if (file.shard)
		tmt_model_ref(file.shard);
	return 0;
}

/* The weights of one component, as they are added to the folder. */
struct weights {
	struct tmt_hf_folder *folder;
	const struct tmt_hf_component *component;
	struct tmt_buffer shards;
	struct tmt_buffer places; /* struct place */
	bool keeps_names;
};

/* An entry of the index. */
struct place {
	struct tmt_span tensor;
	const char *file;
};

static void weights_free(struct weights *weights)
{
	TMT_FOR_ITEMS(struct tmt_hf_shard, shard, &weights->shards)
		tmt_model_unref(shard->model);
	tmt_buffer_free(&weights->shards);
	tmt_buffer_free(&weights->places);
}

static size_t shard_count(const struct weights *weights)
{
	return TMT_ITEM_COUNT(&weights->shards, struct tmt_hf_shard);
}

static const struct tmt_weight_file *original_index(const struct weights *weights)
{
	TMT_FOR_ITEMS(const struct tmt_weight_file, file, &weights->component->model->weight_files)
		if (file->is_index)
			return file;
	return NULL;
}

/* Whether a shard lies beside its index, under a name that its loader takes for a shard. */
static bool has_usual_name(const struct weights *weights, const struct tmt_weight_file *file)
{
	const struct tmt_weight_file *index = original_index(weights);
	const char *path = file->source->name, *name = tmt_path_file_name(path),
		   *stem = weights->component->stem;
	struct tmt_span rest = tmt_span_starts(tmt_span_of(name), stem) ?
				       tmt_span_of(name + strlen(stem)) :
				       TMT_SPAN("");
	return index &&
	       name - path == tmt_path_file_name(index->source->name) - index->source->name &&
	       (tmt_span_starts(rest, "-0") || tmt_span_starts(rest, SUFFIX "-0")) &&
	       tmt_span_ends(rest, SUFFIX) && tmt_utf8_valid(rest);
}

static bool can_keep_names(const struct weights *weights)
{
	bool has_origin = false;
	TMT_FOR_ITEMS(const struct tmt_hf_shard, shard, &weights->shards) {
		if (shard->origin && !has_usual_name(weights, shard->origin))
			return false;
		has_origin |= shard->origin != NULL;
	}
	return has_origin;
}

/* NULL without memory. */
static const char *name_of(const struct weights *weights, const struct tmt_hf_shard *shard)
{
	struct tmt_arena *arena = &weights->folder->arena;
	const char *stem = weights->component->stem;
	size_t number = (size_t)(shard - TMT_ITEMS(&weights->shards, struct tmt_hf_shard)) + 1;
	if (weights->keeps_names)
		return shard->origin ? tmt_path_file_name(shard->origin->source->name) :
				       tmt_arena_printf(arena, "%s-added" SUFFIX, stem);
	if (shard_count(weights) == 1)
		return tmt_arena_printf(arena, "%s" SUFFIX, stem);
	return tmt_arena_printf(arena, "%s-%05zu-of-%05zu" SUFFIX, stem, number,
				shard_count(weights));
}

static const char *path_of(const struct weights *weights, const char *name, const char *suffix)
{
	struct tmt_span folder = weights->component->path;
	return name ? tmt_arena_printf(&weights->folder->arena, "%.*s%s%s", (int)folder.len,
				       folder.bytes, name, suffix) :
		      NULL;
}

static int compare_places(const void *left, const void *right)
{
	return tmt_span_compare(((const struct place *)left)->tensor,
				((const struct place *)right)->tensor);
}

/* Spelled as transformers spells it. */
static void add_index_text(struct tmt_buffer *out, const struct weights *weights,
			   uint64_t total_size, uint64_t parameters)
{
	const struct tmt_weight_file *original = original_index(weights);
	struct tmt_span attributes = weights->component->model->attributes;
	tmt_buffer_add_string(out, "{\n  \"metadata\": {\n");
	struct tmt_cbor_cursor cursor =
		tmt_cbor_enter(original ? original->index_metadata : TMT_NO_SPAN);
	for (struct tmt_span key, value; tmt_attributes_next(&cursor, &key, &value);) {
		if (tmt_hf_is_derived_key(key) ||
		    !(value = tmt_attributes_get(attributes, key)).bytes)
			continue;
		tmt_buffer_add_string(out, "    ");
		tmt_json_add_string(out, key);
		tmt_buffer_add_string(out, ": ");
		tmt_json_add_cbor(out, value);
		tmt_buffer_add_string(out, ",\n");
	}
	if (tmt_cbor_get(attributes, "total_parameters").bytes)
		tmt_buffer_printf(out, "    \"total_parameters\": %" PRIu64 ",\n", parameters);
	tmt_buffer_printf(out, "    \"total_size\": %" PRIu64 "\n  },\n  \"weight_map\": {",
			  total_size);
	TMT_FOR_ITEMS(const struct place, place, &weights->places) {
		tmt_buffer_add_string(out, tmt_span_ends(tmt_buffer_span(out), "{") ? "\n    " :
										      ",\n    ");
		tmt_json_add_string(out, place->tensor);
		tmt_buffer_add_string(out, ": ");
		tmt_json_add_string(out, tmt_span_of(place->file));
	}
	tmt_buffer_add_string(out, "\n  }\n}\n");
}

/* Whether the index that was read describes exactly the files that are served. */
static bool keeps_index(const struct weights *weights, uint64_t total_size)
{
	const struct tmt_weight_file *index = original_index(weights);
	uint64_t recorded;
	TMT_FOR_ITEMS(const struct tmt_hf_shard, shard, &weights->shards)
		if (!shard->is_unchanged)
			return false;
	return index && weights->keeps_names &&
	       TMT_ITEM_COUNT(&weights->component->model->weight_files, struct tmt_weight_file) ==
		       shard_count(weights) + 1 &&
	       tmt_cbor_kind(index->index_metadata) == TMT_CBOR_MAP &&
	       tmt_cbor_uint(tmt_cbor_get(index->index_metadata, "total_size"), &recorded) &&
	       recorded == total_size;
}

static int add_index(struct weights *weights, struct tmt_error *err)
{
	struct tmt_hf_folder *folder = weights->folder;
	struct tmt_hf_file file = { .path = path_of(weights, weights->component->stem,
						    SUFFIX ".index.json") };
	uint64_t total_size = 0, parameters = 0, elements;
	TMT_FOR_TENSORS(tensor, weights->component->model) {
		total_size += tmt_tensor_size(tensor);
		parameters += tmt_tensor_count(tensor, &elements) ? elements : 0;
	}
	TMT_TRY(tmt_buffer_check(&weights->places, err));
	tmt_buffer_sort(&weights->places, sizeof(struct place), compare_places);
	const struct place *places = TMT_ITEMS(&weights->places, struct place);
	for (size_t i = 1; i < TMT_ITEM_COUNT(&weights->places, struct place) && !file.failure; i++)
		if (compare_places(&places[i - 1], &places[i]) == 0)
			file.failure = tmt_arena_printf(&folder->arena, "an index cannot hold two tensors called '%s'",
							TMT_SHOW(places[i].tensor)) ?: "a name is repeated";
	if (file.failure)
		return add_file(folder, file, err);
	if (keeps_index(weights, total_size)) {
		file.original = original_index(weights)->source;
		return add_file(folder, file, err);
	}
	TMT_BUFFER(text);
	add_index_text(&text, weights, total_size, parameters);
	file.text = tmt_arena_copy(&folder->arena, tmt_buffer_span(&text));
	return text.failed || !file.text.bytes ? tmt_fail_memory(err) : add_file(folder, file, err);
}

static int add_weights(struct tmt_hf_folder *folder, const struct tmt_hf_component *component,
		       struct tmt_error *err)
{
	TMT_CLEANUP(weights_free)
	struct weights weights = { .folder = folder, .component = component };
	TMT_TRY(tmt_hf_add_shards(&weights.shards, folder, component, err));
	weights.keeps_names = can_keep_names(&weights);
	TMT_FOR_ITEMS(const struct tmt_hf_shard, shard, &weights.shards) {
		const char *name = name_of(&weights, shard);
		struct tmt_hf_file file = { .path = path_of(&weights, name, "") };
		if (shard->is_unchanged)
			file.original = shard->origin->source;
		else
			file.shard = shard->model;
		TMT_TRY(add_file(folder, file, err));
		TMT_FOR_TENSORS(tensor, shard->model)
			tmt_buffer_add(&weights.places, &(struct place){ tensor->name, name },
				       sizeof(struct place));
	}
	return shard_count(&weights) > 1 || weights.keeps_names ? add_index(&weights, err) : 0;
}

static void components_free(struct tmt_buffer *components)
{
	TMT_FOR_ITEMS(struct tmt_hf_component, component, components)
		tmt_model_unref(component->model);
	tmt_buffer_free(components);
}

int tmt_hf_folder_new(struct tmt_runtime *runtime, struct tmt_model *model,
		      struct tmt_hf_settings settings, struct tmt_hf_folder **out,
		      struct tmt_error *err)
{
	TMT_AUTOHFFOLDER struct tmt_hf_folder *folder = malloc(sizeof(*folder));
	if (!folder)
		return tmt_fail_memory(err);
	*folder = (struct tmt_hf_folder){ .references = 1,
					  .runtime = runtime,
					  .model = tmt_model_ref(model),
					  .settings = settings };
	TMT_FOR_SIDE_FILES(file, model)
	TMT_TRY(add_file(
		folder,
		(struct tmt_hf_file){ .path = tmt_arena_copy(&folder->arena, file->name).bytes,
				      .side_file = file },
		err));
	TMT_CLEANUP(components_free) struct tmt_buffer components = { 0 };
	TMT_TRY(tmt_hf_add_components(&components, folder, err));
	TMT_FOR_ITEMS(const struct tmt_hf_component, component, &components)
		TMT_TRY(add_weights(folder, component, err));
	*out = TMT_TAKE(folder);
	return 0;
}
