/* A JSON index, such as model.safetensors.index.json, whose "weight_map" gives each tensor's file.
 * Keras maps HDF5 groups instead, each to one file or a list of them.
 * The model is those files together. One that is missing, or lacks its tensors, refuses it. */
#include "base/json.h"
#include "format/reader.h"
#include "model/attributes.h"
#include "stream/codec/wrapped.h"

struct mapping {
	struct tmt_span tensor, file;
	bool found;
};

struct index {
	const struct tmt_format_input *input;
	struct tmt_buffer mappings; /* by tensor */
	struct tmt_buffer groups;   /* Keras's mappings, by group and file */
	struct tmt_buffer files;    /* tmt_span, in natural order, with repeats */
	struct tmt_buffer shards;   /* tmt_sibling, one for each file */
	struct tmt_cbor_map attributes;
};

static bool index_probe(struct tmt_span head, uint64_t size)
{
	return tmt_span_starts(tmt_span_trim_text(head), "{");
}

static int compare_mappings(const void *left, const void *right)
{
	return tmt_span_compare(((const struct mapping *)left)->tensor,
				((const struct mapping *)right)->tensor);
}

static int compare_groups(const void *left, const void *right)
{
	const struct mapping *a = left, *b = right;
	return compare_mappings(a, b) ?: tmt_span_compare(a->file, b->file);
}

static int compare_files(const void *left, const void *right)
{
	return tmt_span_compare_natural(*(const struct tmt_span *)left,
					*(const struct tmt_span *)right);
}

/* Drops empty and "." components, so that one file has one spelling. Absent without memory. */
static struct tmt_span clean_path(struct tmt_arena *arena, struct tmt_span path)
{
	if (!tmt_span_has(path, '/'))
		return path;
	char *clean = tmt_arena_alloc(arena, path.len, 1);
	size_t len = 0;
	for (size_t i = 0; clean && i < path.len; i++) {
		bool starts_component = i == 0 || path.bytes[i - 1] == '/';
		if (starts_component && tmt_span_starts(tmt_span_after(path, i), "./"))
			i++;
		else if (!starts_component || path.bytes[i] != '/' || i == 0)
			clean[len++] = path.bytes[i];
	}
	return (struct tmt_span){ clean, len };
}

static int add_mapping(struct index *index, struct tmt_span name, struct tmt_span file,
		       struct tmt_error *err)
{
	struct mapping mapping = { .tensor = name };
	if (!tmt_cbor_text(file, &mapping.file) || tmt_span_has(mapping.file, '\0'))
		return tmt_malformed(err, "tensor '%s' is not mapped to a file name",
				     TMT_SHOW(name));
	mapping.file = clean_path(&index->input->model->arena, mapping.file);
	if (!mapping.file.bytes)
		return tmt_fail_memory(err);
	bool is_group = tmt_span_starts(name, "/") && tmt_span_ends(mapping.file, ".h5");
	mapping.tensor = tmt_span_after(name, is_group);
	tmt_buffer_add(is_group ? &index->groups : &index->mappings, &mapping, sizeof(mapping));
	tmt_buffer_add(&index->files, &mapping.file, sizeof(mapping.file));
	return tmt_model_check_count(TMT_ITEM_COUNT(&index->files, struct tmt_span), err);
}

static int read_map(struct index *index, struct tmt_span map, struct tmt_error *err)
{
	if (tmt_cbor_kind(map) != TMT_CBOR_MAP)
		return tmt_malformed(err,
				     "it is JSON, but not a shard index: it has no 'weight_map'");
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(map);
	for (struct tmt_span name, value; tmt_attributes_next(&cursor, &name, &value);) {
		if (tmt_cbor_kind(value) != TMT_CBOR_ARRAY || tmt_cbor_count(value) == 0)
			TMT_TRY(add_mapping(index, name, value, err));
		else
			TMT_FOR_CBOR_ITEMS(file, value)
				TMT_TRY(add_mapping(index, name, file, err));
	}
	TMT_TRY(tmt_buffer_check(&index->groups, err));
	tmt_buffer_sort(&index->groups, sizeof(struct mapping), compare_groups);
	TMT_TRY(tmt_buffer_check(&index->mappings, err));
	TMT_TRY(tmt_buffer_check(&index->files, err));
	tmt_buffer_sort(&index->mappings, sizeof(struct mapping), compare_mappings);
	tmt_buffer_sort(&index->files, sizeof(struct tmt_span), compare_files);

	struct mapping *all = TMT_ITEMS(&index->mappings, struct mapping);
	size_t kept = 0;
	for (size_t i = 0; i < TMT_ITEM_COUNT(&index->mappings, struct mapping); i++) {
		if (kept == 0 || compare_mappings(&all[kept - 1], &all[i]))
			all[kept++] = all[i];
		else if (!tmt_span_equal(all[kept - 1].file, all[i].file))
			return tmt_malformed(err, "tensor '%s' is mapped to two files",
					     TMT_SHOW(all[i].tensor));
	}
	index->mappings.len = kept * sizeof(*all);
	return 0;
}

static void add_attributes(struct index *index, struct tmt_span map)
{
	if (tmt_cbor_kind(map) == TMT_CBOR_MAP)
		tmt_cbor_map_copy_others(&index->attributes, map, (const char *const[]){ NULL });
}

static void mark_group(struct index *index, struct tmt_span file, struct tmt_span tensor)
{
	const char *slash = index->groups.len ? memrchr(tensor.bytes, '/', tensor.len) : NULL;
	if (!slash)
		return;
	struct mapping wanted = { { tensor.bytes, (size_t)(slash - tensor.bytes) }, file, false };
	struct mapping *group = bsearch(&wanted, index->groups.bytes,
					TMT_ITEM_COUNT(&index->groups, struct mapping),
					sizeof(wanted), compare_groups);
	if (group)
		group->found = true;
}

static int take_tensor(struct index *index, struct tmt_span file, const struct tmt_tensor *tensor,
		       struct tmt_error *err)
{
	struct tmt_model *model = index->input->model;
	struct mapping *mapping = bsearch(&(struct mapping){ .tensor = tensor->key },
					  tmt_buffer_span(&index->mappings).bytes,
					  TMT_ITEM_COUNT(&index->mappings, struct mapping),
					  sizeof(*mapping), compare_mappings);
	if (mapping && !tmt_span_equal(mapping->file, file)) {
		tmt_error_set(err, "it is a second copy, in %s; the index has it in %s",
			      TMT_SHOW(file), TMT_SHOW(mapping->file));
		return tmt_model_skip(model, tensor->key, err->text, err);
	}
	if (mapping)
		mapping->found = true;
	mark_group(index, file, tensor->key);
	return tensor->parts ? tmt_model_add(model, tensor, err) : 0;
}

static int read_shard(struct index *index, const struct tmt_sibling *outer, struct tmt_error *err)
{
	struct tmt_model *model = index->input->model;
	struct tmt_span file = tmt_span_of(outer->relative);
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	TMT_AUTOMODEL struct tmt_model *shard = NULL;
	const struct tmt_format *format;
	TMT_TRY(tmt_source_unwrap(index->input->runtime, outer->source, &source, err));
	TMT_TRY(tmt_format_detect(source, &format, err));
	TMT_TRY(tmt_format_read(format, index->input->runtime, source, source->size, &shard, err));
	if (shard->zt)
		return tmt_malformed(err, "it is a zTensor file, and those list their own shards");

	model->format = shard->format;
	TMT_TRY(tmt_model_absorb(model, shard, err));
	add_attributes(index, shard->attributes);
	TMT_FOR_TENSORS(tensor, shard)
		TMT_TRY(take_tensor(index, file, tensor, err));
	/* A tensor that the shard skips is not missing from it, and must not refuse the model. */
	TMT_FOR_SKIPPED(entry, shard)
		TMT_TRY(take_tensor(index, file, &(struct tmt_tensor){ .key = entry->name }, err));
	return 0;
}

static int list_shards(struct index *index, struct tmt_error *err)
{
	const struct tmt_span *files = TMT_ITEMS(&index->files, struct tmt_span);
	for (size_t i = 0; i < TMT_ITEM_COUNT(&index->files, struct tmt_span); i++) {
		if (i > 0 && tmt_span_equal(files[i - 1], files[i]))
			continue;
		struct tmt_sibling shard = {
			.relative = tmt_arena_copy(&index->input->model->arena, files[i]).bytes
		};
		if (!shard.relative)
			return tmt_fail_memory(err);
		tmt_buffer_add(&index->shards, &shard, sizeof(shard));
	}
	return tmt_buffer_check(&index->shards, err);
}

static int read_shards(struct index *index, struct tmt_span root, struct tmt_error *err)
{
	TMT_TRY(read_map(index, tmt_cbor_get(root, "weight_map"), err));
	TMT_TRY(list_shards(index, err));
	struct tmt_sibling *shards = TMT_ITEMS(&index->shards, struct tmt_sibling);
	size_t count = TMT_ITEM_COUNT(&index->shards, struct tmt_sibling), at;
	int rc = tmt_source_open_siblings(index->input->source, shards, count, &at, err);
	for (size_t i = 0; rc == 0 && i < count; i++)
		rc = read_shard(index, &shards[at = i], err);
	if (rc < 0)
		return tmt_fail_in(err, rc == -EUCLEAN ? -EBADMSG : rc, "shard %s",
				   TMT_SHOW(tmt_span_of(shards[at].relative)));
	TMT_FOR_ITEMS(struct mapping, mapping, &index->mappings)
		if (!mapping->found)
			return tmt_malformed(
				err, "shard %s lacks the tensor '%s' that the index puts there",
				TMT_SHOW(mapping->file), TMT_SHOW(mapping->tensor));
	TMT_FOR_ITEMS(struct mapping, group, &index->groups)
		if (!group->found)
			return tmt_malformed(
				err, "shard %s lacks the group '%s' that the index puts there",
				TMT_SHOW(group->file), TMT_SHOW(group->tensor));

	struct tmt_model *model = index->input->model;
	struct tmt_weight_file own = { .source = index->input->source,
				       .is_index = true,
				       .index_metadata = tmt_cbor_get(root, "metadata") };
	add_attributes(index, own.index_metadata);
	TMT_TRY(tmt_model_keep_map(model, &index->attributes, &model->attributes, err));
	tmt_buffer_add(&model->weight_files, &own, sizeof(own));
	TMT_FOR_ITEMS(struct tmt_weight_file, file, &model->weight_files)
		file->attributes = model->attributes;
	return tmt_buffer_check(&model->weight_files, err);
}

/* Python writes the index, and its metadata can hold any float. */
static int load_index(const struct tmt_format_input *input, struct tmt_span *out,
		      struct tmt_error *err)
{
	TMT_TRY(tmt_format_check_header_size(input->size, err));
	TMT_TRY(tmt_header_limits_check_json(input, 0, input->size, err));
	TMT_AUTOFREE char *text = malloc(input->size);
	if (!text)
		return tmt_fail_memory(err);
	TMT_TRY(tmt_source_read(input->source, text, input->size, 0, err));
	TMT_BUFFER(item);
	TMT_TRY(tmt_json_parse_python(tmt_span_trim_text((struct tmt_span){ text, input->size }),
				      &item, err));
	return tmt_model_keep(input->model, &item, out, err);
}

static int index_read(const struct tmt_format_input *input, struct tmt_error *err)
{
	struct tmt_span root;
	TMT_TRY(load_index(input, &root, err));
	struct index index = { .input = input };
	int rc = read_shards(&index, root, err);
	tmt_buffer_free(&index.mappings);
	tmt_buffer_free(&index.groups);
	tmt_buffer_free(&index.files);
	TMT_FOR_ITEMS(struct tmt_sibling, shard, &index.shards)
		tmt_source_unref(shard->source);
	tmt_buffer_free(&index.shards);
	tmt_cbor_map_free(&index.attributes);
	return rc;
}

const struct tmt_format tmt_format_shard_index = {
	.name = "safetensors", /* stays only if the index lists no file */
	.file_names = { "*.index.json", "*.index.*.json", "*.weights.json" },
	.probe = index_probe,
	.read = index_read,
};
