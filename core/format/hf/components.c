#include "format/hf/components.h"

#include "base/log.h"
#include "format/format_hint.h"
#include "model/attributes.h"
#include "model/pipeline.h"
#include "model/side_file.h"

static bool starts_with(struct tmt_span name, struct tmt_span start)
{
	return name.len >= start.len &&
	       tmt_span_equal((struct tmt_span){ name.bytes, start.len }, start);
}

/* A list that is being edited may not be JSON, which must not close the folder to its editor. */
static int list_paths(struct tmt_buffer *paths, struct tmt_hf_folder *folder, struct tmt_error *err)
{
	tmt_buffer_add(paths, &TMT_SPAN(""), sizeof(struct tmt_span));
	for (const char *const *name = tmt_pipeline_lists; *name; name++) {
		const struct tmt_tensor *list =
			tmt_side_file_find(folder->model, tmt_span_of(*name));
		TMT_BUFFER(text);
		if (!list)
			continue;
		int rc = tmt_side_file_read(folder->runtime, list, &text, err);
		if (rc == 0)
			rc = tmt_pipeline_add_components(paths, tmt_buffer_span(&text),
							 &folder->arena, err);
		if (rc == -EBADMSG || rc == -EFBIG)
			tmt_log(TMT_WARNING, "%s lists no components: %s", *name, err->text);
		else
			TMT_TRY(rc);
	}
	return tmt_buffer_check(paths, err);
}

/* The component with the longest path that a name starts with. The first has an empty path. */
static struct tmt_hf_component *component_of(const struct tmt_buffer *components,
					     struct tmt_span name)
{
	struct tmt_hf_component *best = TMT_ITEMS(components, struct tmt_hf_component);
	TMT_FOR_ITEMS(struct tmt_hf_component, component, components)
		if (component->path.len > best->path.len && starts_with(name, component->path))
			best = component;
	return best;
}

static int take_attributes(const struct tmt_buffer *components, const struct tmt_model *whole,
			   struct tmt_hf_component *component, struct tmt_error *err)
{
	TMT_CBOR_MAP(map);
	TMT_BUFFER(encoded);
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(whole->attributes);
	for (struct tmt_span key, value; tmt_attributes_next(&cursor, &key, &value);)
		if (component_of(components, key) == component)
			tmt_buffer_add_span(
				tmt_cbor_map_key(&map, tmt_span_after(key, component->path.len)),
				value);
	tmt_attributes_finish(&map, &encoded);
	return tmt_model_keep(component->model, &encoded, &component->model->attributes, err);
}

static int take_weight_files(const struct tmt_model *whole, struct tmt_hf_component *component,
			     struct tmt_error *err)
{
	struct tmt_buffer *files = &component->model->weight_files;
	files->len = 0;
	TMT_FOR_ITEMS(const struct tmt_weight_file, file, &whole->weight_files)
		if (starts_with(file->component, whole->prefix) &&
		    tmt_span_equal(tmt_span_after(file->component, whole->prefix.len),
				   component->path))
			tmt_buffer_add(files, file, sizeof(*file));
	return tmt_buffer_check(files, err);
}

static const struct tmt_tensor *find_in(const struct tmt_model *whole,
					const struct tmt_hf_component *component, const char *name)
{
	TMT_BUFFER(path);
	tmt_buffer_add_span(&path, component->path);
	tmt_buffer_add_string(&path, name);
	return tmt_side_file_find(whole, tmt_buffer_span(&path));
}

/* Each library looks for its own name, and its config tells which library that is. */
static int choose_stem(const struct tmt_hf_folder *folder, struct tmt_hf_component *component,
		       struct tmt_error *err)
{
	const struct tmt_tensor *config = find_in(folder->model, component, "config.json");
	TMT_BUFFER(text);
	int rc = config ? tmt_side_file_read(folder->runtime, config, &text, err) : 0;
	if (rc != -EBADMSG && rc != -EFBIG)
		TMT_TRY(rc);
	struct tmt_span json = rc == 0 ? tmt_buffer_span(&text) : TMT_SPAN("");
	bool is_adapter = false;
	if (find_in(folder->model, component, "adapter_config.json"))
		TMT_FOR_TENSORS(tensor, component->model)
			is_adapter |= !config || tmt_span_starts(tensor->name, "base_model.");
	bool is_diffusers = tmt_span_contains(json, "\"_class_name\"") &&
			    !tmt_span_contains(json, "\"architectures\"");
	component->stem = is_adapter   ? "adapter_model" :
			  is_diffusers ? "diffusion_pytorch_model" :
					 "model";
	return 0;
}

int tmt_hf_add_components(struct tmt_buffer *out, struct tmt_hf_folder *folder,
			  struct tmt_error *err)
{
	struct tmt_model *whole = folder->model;
	TMT_BUFFER(paths);
	TMT_TRY(list_paths(&paths, folder, err));
	TMT_FOR_ITEMS(struct tmt_span, path, &paths) {
		struct tmt_hf_component *component = tmt_buffer_extend(out, sizeof(*component));
		if (component)
			*component = (struct tmt_hf_component){ *path,
								.model = tmt_model_derive(whole) };
		if (!component || !component->model)
			return tmt_fail_memory(err);
	}
	TMT_FOR_TENSORS(original, whole) {
		struct tmt_hf_component *component = component_of(out, original->name);
		struct tmt_tensor tensor = *original;
		tensor.name = tmt_span_after(tensor.name, component->path.len);
		tensor.owner = NULL;
		tmt_buffer_add(&component->model->tensors, &tensor, sizeof(tensor));
		TMT_TRY(tmt_buffer_check(&component->model->tensors, err));
	}
	TMT_FOR_ITEMS(struct tmt_hf_component, component, out) {
		bool is_top_of_nothing = tmt_model_count(whole) == 0 && component->path.len == 0;
		if (tmt_model_count(component->model) == 0 && !is_top_of_nothing)
			continue;
		TMT_TRY(take_attributes(out, whole, component, err));
		TMT_TRY(take_weight_files(whole, component, err));
		TMT_TRY(choose_stem(folder, component, err));
	}
	size_t kept = 0;
	TMT_FOR_ITEMS(struct tmt_hf_component, component, out)
		if (component->stem)
			TMT_ITEMS(out, struct tmt_hf_component)[kept++] = *component;
		else
			tmt_model_unref(component->model);
	out->len = kept * sizeof(struct tmt_hf_component);
	return 0;
}
