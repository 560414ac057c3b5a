#include "model/transform/subdir.h"

#include "model/attributes.h"
#include "model/name.h"
#include "model/transform/selection.h"

/* The transform's state, kept for storing changed attributes. It borrows from the model. */
struct subdir {
	struct tmt_model *model;		/* NULL if the transform did nothing */
	struct tmt_name_cursor path;		/* at the start of PATH */
	struct tmt_buffer escaped;		/* scratch space for same_component() */
	struct tmt_span stored_attributes;	/* all of them, as they were opened */
	struct tmt_span keys;			/* a map from served key to stored key */
	struct tmt_attribute_index stored_keys; /* of `keys` */
	const char *const *global_keys;		/* one that ends in a dot is a prefix */
	struct tmt_span architecture;		/* of a GGUF model, or absent */
};

/* A component of PATH may be spelled as in the name or as in the tree. */
static bool same_component(struct subdir *subdir, struct tmt_span wanted, struct tmt_span component)
{
	subdir->escaped.len = 0;
	tmt_name_add_escaped(&subdir->escaped, component);
	return tmt_span_equal(wanted, component) ||
	       tmt_span_equal(wanted, tmt_buffer_span(&subdir->escaped));
}

/* The length of the prefix that puts `name` inside PATH, or 0 if it lies elsewhere. */
static size_t prefix_len(struct subdir *subdir, struct tmt_span name)
{
	struct tmt_name_cursor path = subdir->path, cursor = { name, path.split_dots, 0 };
	struct tmt_span wanted, component;
	while (tmt_name_next(&path, &wanted))
		if (!tmt_name_next(&cursor, &component) ||
		    !same_component(subdir, wanted, component))
			return 0;
	return tmt_name_at_end(cursor) ? 0 : cursor.at + 1;
}

/* Keeps those of a list of tensors that lie below PATH, and adds what it takes off their names to
 * `taken`. If there is none, it adds nothing. */
static void restrict_list(struct subdir *subdir, struct tmt_buffer *list, struct tmt_buffer *hidden,
			  struct tmt_buffer *taken)
{
	size_t kept = 0;
	TMT_FOR_ITEMS(struct tmt_tensor, tensor, list) {
		size_t len = prefix_len(subdir, tensor->name);
		if (len == 0) {
			tmt_buffer_add(hidden, tensor, sizeof(*tensor));
			continue;
		}
		if (kept == 0)
			tmt_buffer_add(taken, tensor->name.bytes, len);
		tensor->name = tmt_span_after(tensor->name, len);
		TMT_ITEMS(list, struct tmt_tensor)[kept++] = *tensor;
	}
	list->len = kept * sizeof(struct tmt_tensor);
}

static int restrict_tensors(struct subdir *subdir, struct tmt_buffer *hidden, struct tmt_error *err)
{
	struct tmt_model *model = subdir->model;
	TMT_BUFFER(prefix);
	tmt_buffer_add_span(&prefix, model->prefix);
	restrict_list(subdir, &model->tensors, hidden, &prefix);
	/* If the directory has no tensors yet, PATH says what new names start with. */
	struct tmt_name_cursor path = subdir->path;
	for (struct tmt_span component;
	     tmt_model_count(model) == 0 && tmt_name_next(&path, &component);) {
		tmt_buffer_add_span(&prefix, component);
		tmt_buffer_add_byte(&prefix, path.split_dots ? '.' : '/');
	}
	return tmt_model_keep(model, &prefix, &model->prefix, err);
}

static bool is_in_folder(struct subdir *subdir, const struct tmt_tensor *file)
{
	size_t len = prefix_len(subdir, file->name);
	return len > 0 && file->name.bytes[len - 1] == '/';
}

static int restrict_side_files(struct subdir *subdir, struct tmt_buffer *hidden,
			       struct tmt_error *err)
{
	struct tmt_model *model = subdir->model;
	bool is_component = false;
	TMT_FOR_SIDE_FILES(file, model)
	is_component = is_component || is_in_folder(subdir, file);
	if (!is_component)
		return 0;
	TMT_BUFFER(prefix);
	tmt_buffer_add_span(&prefix, model->file_prefix);
	restrict_list(subdir, &model->files, hidden, &prefix);
	return tmt_model_keep(model, &prefix, &model->file_prefix, err);
}

/* Whether `name` is the directory PATH or one above it. */
static bool encloses(struct subdir *subdir, struct tmt_span name)
{
	struct tmt_name_cursor path = subdir->path, cursor = { name, path.split_dots, 0 };
	for (struct tmt_span wanted, component; tmt_name_next(&cursor, &component);)
		if (!tmt_name_next(&path, &wanted) || !same_component(subdir, wanted, component))
			return false;
	return true;
}

static void restrict_skipped(struct subdir *subdir)
{
	struct tmt_buffer *skipped = &subdir->model->skipped;
	size_t kept = 0;
	TMT_FOR_SKIPPED(entry, subdir->model) {
		size_t len = prefix_len(subdir, entry->name);
		/* An unread entry that encloses the directory may hold some of its tensors. */
		if (len == 0 && (entry->kind == TMT_SKIP_OBJECT || !encloses(subdir, entry->name)))
			continue;
		entry->name = tmt_span_after(entry->name, len);
		TMT_ITEMS(skipped, struct tmt_skipped)[kept++] = *entry;
	}
	skipped->len = kept * sizeof(struct tmt_skipped);
}

/* Whether the format defines the attribute for the whole model. */
static bool is_global(const struct subdir *subdir, struct tmt_span key)
{
	if (tmt_span_has(key, '/'))
		return false;
	for (const char *const *own = subdir->global_keys; *own; own++)
		if (tmt_span_ends(tmt_span_of(*own), ".") ? tmt_span_starts(key, *own) :
							    tmt_span_is(key, *own))
			return true;
	size_t len = subdir->architecture.len;
	return len > 0 && key.len > len && key.bytes[len] == '.' &&
	       memcmp(key.bytes, subdir->architecture.bytes, len) == 0;
}

/* Unlike tmt_model_keep_map(), this leaves the pairs in their order. */
static int keep_map(struct tmt_model *model, const struct tmt_cbor_map *map, struct tmt_span *out,
		    struct tmt_error *err)
{
	TMT_BUFFER(item);
	tmt_attributes_finish(map, &item);
	return tmt_model_keep(model, &item, out, err);
}

/* Finds the stored key of each attribute that is served. Where two would be served under one key,
 * the later wins, so those below the directory are listed after the global ones. */
static int map_keys(struct subdir *subdir, struct tmt_error *err)
{
	TMT_CBOR_MAP(global);
	TMT_CBOR_MAP(below);
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(subdir->stored_attributes);
	for (struct tmt_span key, value; tmt_attributes_next(&cursor, &key, &value);) {
		size_t len = prefix_len(subdir, key);
		if (is_global(subdir, key))
			tmt_cbor_add_text(tmt_cbor_map_key(&global, key), key);
		else if (len > 0 && !tmt_span_is(key, TMT_GGUF_TYPES_KEY))
			tmt_cbor_add_text(tmt_cbor_map_key(&below, tmt_span_after(key, len)), key);
	}
	tmt_buffer_add_span(&global.pairs, tmt_buffer_span(&below.pairs));
	global.count += below.count;
	global.pairs.failed |= below.pairs.failed || subdir->escaped.failed;
	TMT_TRY(keep_map(subdir->model, &global, &subdir->keys, err));
	return tmt_attribute_index_build(&subdir->stored_keys, subdir->keys, err);
}

/* Replaces a map of attributes, or of their GGUF types, by the pairs that are served. */
static int restrict_pairs(const struct subdir *subdir, struct tmt_span *map, struct tmt_error *err)
{
	if (!map->bytes)
		return 0;
	TMT_CBOR_MAP(served);
	TMT_ATTRIBUTE_INDEX(stored);
	TMT_TRY(tmt_attribute_index_build(&stored, *map, err));
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(subdir->keys);
	for (struct tmt_span key, item, stored_key; tmt_attributes_next(&cursor, &key, &item);) {
		tmt_cbor_text(item, &stored_key);
		struct tmt_span value = tmt_attribute_index_get(&stored, stored_key);
		bool wins = tmt_attribute_index_get(&subdir->stored_keys, key).bytes == item.bytes;
		if (value.bytes && wins)
			tmt_buffer_add_span(tmt_cbor_map_key(&served, key), value);
	}
	return keep_map(subdir->model, &served, map, err);
}

/* Only a writable container may be asked for a directory that it lacks. */
static int check_exists(const struct tmt_transform_input *input, struct tmt_error *err)
{
	bool exists = tmt_model_count(input->model) > 0;
	TMT_FOR_SKIPPED(entry, input->model)
		exists |= entry->kind != TMT_SKIP_OBJECT;
	if (exists || input->is_writable)
		return 0;
	return tmt_fail(err, ENOENT, "it has no directory '%s'%s%s",
			TMT_SHOW(tmt_span_of(input->options->subdir ?: "")),
			tmt_selection_has_globs(input->options) ? " after only and except" : "",
			input->split_dots ? "" : " (dots make directories only with -o tree)");
}

static int apply(const struct tmt_transform_input *input, void *state, struct tmt_error *err)
{
	struct subdir *subdir = state;
	struct tmt_model *model = input->model;
	struct tmt_name_cursor path = { tmt_span_of(input->options->subdir ?: ""),
					input->split_dots, 0 };
	while (tmt_span_starts(path.name, "./"))
		path.name = tmt_span_after(path.name, 2);
	if (tmt_name_at_end(path) || tmt_span_is(path.name, "."))
		return 0;
	subdir->model = model;
	subdir->path = path;
	TMT_TRY(restrict_tensors(subdir, input->hidden, err));
	TMT_TRY(restrict_side_files(subdir, input->hidden, err));
	restrict_skipped(subdir);
	TMT_TRY(tmt_buffer_check(&subdir->escaped, err));
	TMT_TRY(check_exists(input, err));

	subdir->global_keys = input->global_attributes;
	subdir->stored_attributes = model->attributes;
	tmt_cbor_text(tmt_cbor_get(model->attributes, "general.architecture"),
		      &subdir->architecture);
	TMT_TRY(map_keys(subdir, err));
	model->attribute_types = tmt_model_attribute_types(model);
	TMT_TRY(restrict_pairs(subdir, &model->attribute_types, err));
	return restrict_pairs(subdir, &model->attributes, err);
}

/* Adds a map of the attributes `served` under their stored keys. */
static void add_with_stored_keys(struct tmt_buffer *out, const struct subdir *subdir,
				 struct tmt_span served)
{
	TMT_CBOR_MAP(map);
	TMT_BUFFER(new_key);
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(served);
	for (struct tmt_span key, value, stored; tmt_attributes_next(&cursor, &key, &value);) {
		if (!tmt_cbor_text(tmt_attribute_index_get(&subdir->stored_keys, key), &stored)) {
			new_key.len = 0;
			if (!is_global(subdir, key))
				tmt_buffer_add_span(&new_key, subdir->model->prefix);
			tmt_buffer_add_span(&new_key, key);
			stored = tmt_buffer_span(&new_key);
		}
		tmt_buffer_add_span(tmt_cbor_map_key(&map, stored), value);
	}
	tmt_cbor_map_finish(&map, out);
	out->failed |= new_key.failed;
}

/* The store gets the attributes that the transform hid, and the served ones under their stored
 * keys. */
static void restore_attributes(const void *state, struct tmt_buffer *attributes)
{
	const struct subdir *subdir = state;
	if (!subdir->model)
		return;
	TMT_BUFFER(at_first);
	TMT_BUFFER(now);
	TMT_BUFFER(hidden);
	add_with_stored_keys(&at_first, subdir, subdir->model->attributes);
	add_with_stored_keys(&now, subdir, tmt_buffer_span(attributes));
	if (!at_first.failed)
		tmt_attributes_patch(&hidden, subdir->stored_attributes, TMT_NO_SPAN,
				     tmt_buffer_span(&at_first));
	attributes->len = 0;
	attributes->failed |= at_first.failed || now.failed || hidden.failed;
	if (!attributes->failed)
		tmt_attributes_patch(attributes, tmt_buffer_span(&hidden), tmt_buffer_span(&now),
				     TMT_NO_SPAN);
}

static void subdir_free(void *state)
{
	struct subdir *subdir = state;
	tmt_buffer_free(&subdir->escaped);
	tmt_attribute_index_free(&subdir->stored_keys);
}

const struct tmt_transform tmt_transform_subdir = {
	.state_size = sizeof(struct subdir),
	.apply = apply,
	.restore_attributes = restore_attributes,
	.free = subdir_free,
};

int tmt_model_below(struct tmt_model *model, const char *path, bool split_dots,
		    const char *const *global_attributes, struct tmt_model **out,
		    struct tmt_error *err)
{
	TMT_AUTOMODEL struct tmt_model *copy = tmt_model_copy(model);
	if (!copy)
		return tmt_fail_memory(err);
	TMT_BUFFER(hidden);
	TMT_CLEANUP(subdir_free) struct subdir subdir = { 0 };
	const struct tmt_transform_input input = {
		.options = &(struct tmt_transform_options){ .subdir = path },
		.split_dots = split_dots,
		.model = copy,
		.global_attributes = global_attributes,
		.is_writable = true,
		.hidden = &hidden,
	};
	TMT_TRY(apply(&input, &subdir, err));
	*out = TMT_TAKE(copy);
	return 0;
}
