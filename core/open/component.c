#include "open/component.h"

#include "format/archive/folder.h"
#include "format/hf/shards.h"
#include "model/attributes.h"
#include "model/side_file.h"
#include "open/load.h"
#include "source/deferred.h"

static int prefix(struct tmt_model *model, struct tmt_span path, struct tmt_span *name,
		  struct tmt_error *err)
{
	TMT_BUFFER(joined);
	tmt_buffer_add_span(&joined, path);
	tmt_buffer_add_span(&joined, *name);
	return path.len > 0 ? tmt_model_keep(model, &joined, name, err) : 0;
}

static int add_attributes(struct tmt_model *whole, struct tmt_span path, struct tmt_span attributes,
			  struct tmt_error *err)
{
	if (!whole->attributes.bytes && path.len == 0) {
		whole->attributes = attributes;
		return 0;
	}
	TMT_CBOR_MAP(all);
	tmt_cbor_map_copy_others(&all, whole->attributes, (const char *const[]){ NULL });
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(attributes);
	for (struct tmt_span key, value; tmt_attributes_next(&cursor, &key, &value);) {
		if (path.len > 0 && tmt_hf_is_derived_key(key))
			continue;
		TMT_TRY(prefix(whole, path, &key, err));
		tmt_buffer_add_span(tmt_cbor_map_key(&all, key), value);
	}
	return all.count > 0 ? tmt_model_keep_map(whole, &all, &whole->attributes, err) : 0;
}

int tmt_component_add(struct tmt_container *whole, struct tmt_container *part, struct tmt_span path,
		      struct tmt_error *err)
{
	struct tmt_model *model = whole->model, *own = part->model;
	if (tmt_archive_folder_of(own))
		return tmt_fail(err, EINVAL, "%s is an archive with a folder in it; name it alone",
				part->source->name);
	if (model->sources.len == 0) {
		model->format = own->format;
		model->attribute_types = own->attribute_types;
	}
	TMT_FOR_ITEMS(struct tmt_source *, source, &own->sources)
		tmt_container_add_file(whole, *source);
	TMT_FOR_ITEMS(struct tmt_weight_file, file, &own->weight_files)
		file->component = path;
	TMT_FOR_SKIPPED(entry, own)
		TMT_TRY(prefix(model, path, &entry->name, err));
	TMT_TRY(tmt_model_absorb(model, own, err));
	TMT_FOR_TENSORS(tensor, own) {
		if (!tmt_tensor_is_side_file(tensor))
			TMT_TRY(prefix(model, path, &tensor->key, err));
		if (path.len == 0 || !tmt_tensor_is_side_file(tensor))
			TMT_TRY(tmt_model_add(model, tensor, err));
	}
	return add_attributes(model, path, own->attributes, err);
}

int tmt_component_add_file(struct tmt_container *whole, const struct tmt_container *root,
			   const struct tmt_directory_entry *file, struct tmt_part *out,
			   struct tmt_error *err)
{
	TMT_AUTOSOURCE struct tmt_source *source = tmt_deferred_source_new(root->source, file);
	TMT_TRY(source ? tmt_model_hold(whole->model, source, err) : tmt_fail_memory(err));
	tmt_container_add_file(whole, source);
	*out = tmt_part_of_range(source, 0, source->size);
	return 0;
}

int tmt_component_finish(struct tmt_container *whole, const char *name, struct tmt_error *err)
{
	struct tmt_source *named = tmt_source_of_folder(whole->source, name);
	if (!named)
		return tmt_fail_memory(err);
	whole->folder = whole->source;
	whole->source = named;
	whole->directory = NULL;
	return 0;
}
