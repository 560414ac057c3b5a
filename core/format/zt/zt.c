#include "format/zt/zt.h"

#include "model/layout.h"

int tmt_zt_file_new(const struct tmt_format_input *input, struct tmt_zt_file **out,
		    struct tmt_error *err)
{
	*out = tmt_arena_alloc(&input->model->arena, 1, sizeof(**out));
	if (!*out)
		return tmt_fail_memory(err);
	(*out)->runtime = input->runtime;
	(*out)->source = input->source;
	(*out)->size = input->size;
	(*out)->blobs_end = TMT_ZT_MAGIC_SIZE;
	(*out)->mtime = tmt_time_from(input->source->mtime);
	(*out)->status.times = tmt_model_times_at((*out)->mtime);
	(*out)->model = input->model;
	input->model->zt = *out;
	return 0;
}

int tmt_zt_parse(const struct tmt_zt_file *file, struct tmt_span manifest, uint64_t offset,
		 uint64_t size, int64_t mtime, struct tmt_model **out, struct tmt_error *err)
{
	TMT_AUTOMODEL struct tmt_model *model = tmt_model_new();
	if (!model)
		return tmt_fail_memory(err);
	const struct tmt_format_input input = { file->runtime, file->source, size, model };
	struct tmt_zt_file *parsed;
	model->format = file->version->format->name;
	TMT_TRY(tmt_model_hold(model, file->source, err));
	TMT_TRY(tmt_zt_file_new(&input, &parsed, err));
	parsed->version = file->version;
	parsed->mtime = mtime;
	parsed->status.times = tmt_model_times_at(mtime);
	parsed->manifest_offset = offset;
	if (!(parsed->manifest = tmt_arena_copy(&model->arena, manifest)).bytes)
		return tmt_fail_memory(err);
	TMT_TRY(file->version->parse(&input, err));
	TMT_TRY(tmt_zt_status_apply_all(model, err));
	*out = TMT_TAKE(model);
	return 0;
}

void tmt_zt_add_manifest_with(struct tmt_buffer *out, struct tmt_span manifest, const char *key,
			      struct tmt_span value)
{
	TMT_CBOR_MAP(root);
	tmt_cbor_map_copy_others(&root, manifest, TMT_WORDS(key));
	if (value.bytes)
		tmt_buffer_add_span(tmt_cbor_map_key(&root, tmt_span_of(key)), value);
	tmt_cbor_map_finish(&root, out);
}

int tmt_zt_read_footer(const struct tmt_format_input *input, void *out, size_t len,
		       size_t least_size, struct tmt_error *err)
{
	if (input->size < least_size)
		return tmt_malformed(err, "it is cut short: too small for a zTensor file");
	return tmt_source_read(input->source, out, len, input->size - len, err);
}

int tmt_zt_load_manifest(const struct tmt_format_input *input, uint64_t offset, uint64_t len,
			 struct tmt_error *err)
{
	input->model->zt->manifest_offset = offset;
	TMT_TRY(tmt_header_limits_check_cbor(input, offset, len, err));
	return tmt_format_load(input, offset, len, &input->model->zt->manifest, err);
}

void tmt_zt_set_type(struct tmt_part *part, const struct tmt_dtype *plain, struct tmt_span logical)
{
	const struct tmt_dtype *known = logical.bytes ? tmt_dtype_named(logical) : NULL;
	bool usable = known && known->stored_as && tmt_dtype_storage(known) == plain;
	part->dtype = usable ? known : plain;
	part->foreign_type = usable ? TMT_NO_SPAN : logical;
}

void tmt_zt_add_text(struct tmt_cbor_map *map, const char *key, struct tmt_span text)
{
	if (text.bytes)
		tmt_cbor_add_text(tmt_cbor_map_key(map, tmt_span_of(key)), text);
}

void tmt_zt_add_type(struct tmt_cbor_map *map, const struct tmt_part *part)
{
	tmt_zt_add_text(map, "dtype", tmt_span_of(tmt_dtype_storage(part->dtype)->name));
	if (part->foreign_type.bytes || part->dtype->stored_as)
		tmt_zt_add_text(map, "type", tmt_part_type_name(part));
}

static void add_layout(struct tmt_buffer *out, const struct tmt_tensor *tensor,
		       struct tmt_span spelling)
{
	TMT_BUFFER(id);
	if (tensor->native_layout.bytes)
		tmt_buffer_add_span(&id, tensor->native_layout);
	else if (spelling.bytes)
		tmt_buffer_add_span(&id, spelling);
	else
		tmt_layout_add_id(&id, tensor->layout);
	tmt_cbor_add_text(out, tmt_buffer_span(&id));
	out->failed |= id.failed;
}

void tmt_zt_add_object(struct tmt_buffer *out, const struct tmt_tensor *tensor,
		       const struct tmt_zt_object_keys *keys, struct tmt_span layout)
{
	TMT_CBOR_MAP(parts);
	TMT_FOR_PARTS(part, tensor) {
		TMT_CBOR_MAP(map);
		keys->add_part(&map, part);
		tmt_zt_add_text(&map, "digest", part->digest);
		tmt_cbor_map_copy_others(&map, part->native, keys->of_part);
		tmt_cbor_map_finish(&map, tmt_cbor_map_key(&parts, part->name));
	}

	TMT_CBOR_MAP(object);
	tmt_cbor_map_finish(&parts, tmt_cbor_map_key(&object, tmt_span_of(keys->parts)));
	struct tmt_buffer *shape = tmt_cbor_map_key(&object, TMT_SPAN("shape"));
	tmt_cbor_add_head(shape, TMT_CBOR_ARRAY, tensor->rank);
	for (size_t i = 0; i < tensor->rank; i++)
		tmt_cbor_add_uint(shape, tensor->shape[i]);
	add_layout(tmt_cbor_map_key(&object, tmt_span_of(keys->layout)), tensor, layout);
	if (tmt_cbor_count(tensor->attributes) > 0)
		tmt_buffer_add_span(tmt_cbor_map_key(&object, TMT_SPAN("attributes")),
				    tensor->attributes);
	tmt_cbor_map_copy_others(&object, tensor->native, keys->of_object);
	tmt_cbor_map_finish(&object, out);
}
