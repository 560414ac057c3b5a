/* An Orbax checkpoint. An item is a tree whose leaves are Zarr arrays, in folders or in OCDBT. Each
 * is stored under its keys joined with dots; _METADATA has the keys apart. A step is a folder of
 * items. */
#include "format/zarr/zarr.h"

struct item {
	const struct tmt_folder_input *input;
	const char *folder;	 /* empty, or ends in a slash */
	const char *name_prefix; /* likewise */
	struct tmt_cbor_map *attributes;

	struct zarr_store store;
	struct tmt_buffer metadata, strings;
	bool *is_served; /* for each entry of the database */
};

static const char *const document_names[] = { ".zarray", "zarr.json" };

static void item_free(struct item *item)
{
	tmt_buffer_free(&item->metadata);
	tmt_buffer_free(&item->strings);
	free(item->is_served);
}

static bool is_true(struct tmt_span map, const char *key)
{
	struct tmt_span value = tmt_cbor_get(map, key);
	return value.bytes && (uint8_t)value.bytes[0] == TMT_CBOR_TRUE;
}

static struct tmt_span span_or_absent(const struct tmt_buffer *buffer)
{
	return buffer->len ? tmt_buffer_span(buffer) : TMT_NO_SPAN;
}

static int load_file(const struct item *item, const char *name, struct tmt_buffer *out,
		     struct tmt_error *err)
{
	return tmt_zarr_load_json(item->input->runtime,
				  &(struct zarr_store){ .files = item->input->files }, item->folder,
				  name, out, err);
}

static void mark_served(struct item *item, const char *prefix, const char *document_name)
{
	const struct tmt_ocdbt *database = item->store.database;
	TMT_BUFFER(key);
	tmt_buffer_printf(&key, "%s%s", prefix, document_name);
	const struct tmt_ocdbt_entry *entry =
		database ? tmt_ocdbt_find(database, tmt_buffer_span(&key)) : NULL;
	if (entry)
		item->is_served[entry - database->entries] = true;
}

static int add_array(struct item *item, struct tmt_span stored_name, struct tmt_span name,
		     struct tmt_error *err)
{
	struct tmt_model *model = item->input->model;
	TMT_BUFFER(path);
	tmt_buffer_add_string(&path, item->folder);
	tmt_buffer_add_span(&path, stored_name);
	tmt_buffer_add_string(&path, stored_name.len ? "/" : "");
	const char *prefix = tmt_buffer_string(&path);
	TMT_TRY(tmt_buffer_check(&path, err));
	bool prefers_3 = is_true(span_or_absent(&item->metadata), "use_zarr3");
	for (size_t i = 0; i < TMT_COUNT(document_names) && !tmt_span_has(stored_name, '\0'); i++) {
		const char *document_name = document_names[i != prefers_3];
		TMT_BUFFER(document);
		int rc = tmt_zarr_load_json(item->input->runtime, &item->store, prefix,
					    document_name, &document, err);
		if (rc == 0)
			continue;
		mark_served(item, prefix, document_name);
		return rc < 0 ? tmt_format_skip(model, name, rc, err) :
				tmt_zarr_add_array(model, &item->store, prefix, name,
						   tmt_buffer_span(&document), TMT_NO_SPAN, err);
	}
	return tmt_malformed(err, "it lacks the array '%s' that its _METADATA lists",
			     TMT_SHOW(stored_name));
}

static int join_keys(struct tmt_span leaf, char separator, struct tmt_buffer *out,
		     struct tmt_error *err)
{
	size_t count = 0;
	TMT_FOR_CBOR_ITEMS(level, tmt_cbor_get(leaf, "key_metadata")) {
		struct tmt_span key = tmt_cbor_get(level, "key"), text;
		uint64_t index;
		if (count++ > 0)
			tmt_buffer_add_byte(out, (unsigned)separator);
		if (tmt_cbor_text(key, &text))
			tmt_buffer_add_span(out, text);
		else if (tmt_cbor_uint(key, &index))
			tmt_buffer_add_u64(out, index);
		else
			return tmt_malformed(err, "its _METADATA has a key that is not text");
	}
	return tmt_buffer_check(out, err);
}

static int add_leaf(struct item *item, struct tmt_span leaf, struct tmt_error *err)
{
	static const char *const empty_types[] = { "None", "Dict", "List", "Tuple", "NamedTuple" };
	struct tmt_span value = tmt_cbor_get(leaf, "value_metadata");
	struct tmt_span type = tmt_cbor_get(value, "value_type");
	TMT_FOR_ARRAY(empty, empty_types)
		if (tmt_cbor_text_is(type, *empty))
			return 0;
	TMT_BUFFER(stored_name);
	TMT_BUFFER(path);
	tmt_buffer_add_string(&path, item->name_prefix);
	TMT_TRY(join_keys(leaf, '.', &stored_name, err));
	TMT_TRY(join_keys(leaf, '/', &path, err));
	struct tmt_span name = path.len ? tmt_buffer_span(&path) : TMT_DATA;
	if (tmt_cbor_text_is(type, "string")) {
		struct tmt_span text = tmt_cbor_get(span_or_absent(&item->strings),
						    tmt_buffer_string(&stored_name));
		if (!text.bytes || !tmt_utf8_valid(name))
			return tmt_model_skip_object(item->input->model, name, "it is a string",
						     err);
		tmt_buffer_add_span(tmt_cbor_map_key(item->attributes, name), text);
		return tmt_format_check_header_size(item->attributes->pairs.len, err);
	}
	if (is_true(value, "skip_deserialize"))
		return tmt_model_skip(item->input->model, name,
				      "it is in the msgpack file 'checkpoint', which is not read",
				      err);
	return add_array(item, tmt_buffer_span(&stored_name), name, err);
}

/* Old checkpoints have no _METADATA, so their arrays keep the names that they are stored under. */
static int add_unlisted(struct item *item, const struct tmt_ocdbt_entry *entry,
			struct tmt_error *err)
{
	struct tmt_span key = tmt_span_after(entry->key, strlen(item->folder));
	TMT_FOR_ARRAY(document_name, document_names) {
		size_t len = strlen(*document_name);
		if (!tmt_span_ends(key, *document_name) ||
		    (key.len > len && key.bytes[key.len - len - 1] != '/'))
			continue;
		struct tmt_span stored_name = { key.bytes, key.len - tmt_min(len + 1, key.len) };
		TMT_BUFFER(name);
		tmt_buffer_add_string(&name, item->name_prefix);
		tmt_buffer_add_span(&name, stored_name.len ? stored_name : TMT_DATA);
		TMT_TRY(tmt_buffer_check(&name, err));
		return add_array(item, stored_name, tmt_buffer_span(&name), err);
	}
	return 0;
}

static int open_store(struct item *item, struct tmt_error *err)
{
	struct tmt_span metadata = span_or_absent(&item->metadata);
	struct zarr_store *store = &item->store;
	store->files = item->input->files;
	store->has_all_chunks = is_true(metadata, "store_array_data_equal_to_fill_value");
	if (tmt_cbor_get(metadata, "use_ocdbt").bytes && !is_true(metadata, "use_ocdbt"))
		return 0;
	/* A tree without arrays has no manifest, and one that lacks it will lack its first array.
	 */
	int rc = tmt_ocdbt_read(store->files, item->folder,
				!item->input->runtime->ignores_checksums, &store->database, err);
	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;
	item->is_served = calloc(store->database->count + 1, sizeof(*item->is_served));
	return item->is_served ? 0 : tmt_fail_memory(err);
}

/* Without _METADATA, nothing says which leaves are in Flax's file rather than in the database. */
static int skip_msgpack(const struct item *item, struct tmt_error *err)
{
	TMT_BUFFER(path);
	uint64_t size;
	tmt_buffer_printf(&path, "%scheckpoint", item->folder);
	int rc = tmt_fileset_examine(item->input->files, tmt_buffer_string(&path), &size, err);
	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;
	return tmt_model_skip(item->input->model, tmt_buffer_span(&path),
			      "it is a msgpack file, which is not read and may hold small arrays",
			      err);
}

static int read_item(struct item settings, struct tmt_error *err)
{
	TMT_CLEANUP(item_free) struct item item = settings;
	TMT_TRY(load_file(&item, "_METADATA", &item.metadata, err));
	TMT_TRY(open_store(&item, err));
	const struct tmt_ocdbt *database = item.store.database;
	struct tmt_span tree = tmt_cbor_get(span_or_absent(&item.metadata), "tree_metadata");
	if (tmt_cbor_kind(tree) != TMT_CBOR_MAP && !database)
		return tmt_fail(err, ENOMEDIUM, "it is not an Orbax checkpoint");
	if (tmt_cbor_kind(tree) != TMT_CBOR_MAP) {
		TMT_TRY(skip_msgpack(&item, err));
		tree = TMT_NO_SPAN;
	}
	TMT_TRY(load_file(&item, "_strings.json", &item.strings, err));
	TMT_FOR_CBOR_PAIRS(key, leaf, tree) {
		int rc = add_leaf(&item, leaf, err);
		if (rc == -EBADMSG && !database &&
		    is_true(span_or_absent(&item.metadata), "use_ocdbt"))
			return tmt_malformed(err, "%smanifest.ocdbt is missing", item.folder);
		TMT_TRY(rc);
	}
	for (size_t i = 0; database && i < database->count; i++)
		if (!item.is_served[i])
			TMT_TRY(add_unlisted(&item, &database->entries[i], err));
	return 0;
}

static int check_finished(const struct tmt_folder_input *input, struct tmt_error *err)
{
	if (strstr(input->files->source.name, ".orbax-checkpoint-tmp"))
		return tmt_malformed(err,
				     "it is an Orbax checkpoint that its writer has not finished");
	return 0;
}

static int item_read(const struct tmt_folder_input *input, struct tmt_error *err)
{
	TMT_CBOR_MAP(attributes);
	TMT_TRY(check_finished(input, err));
	TMT_TRY(read_item((struct item){ input, "", "", .attributes = &attributes }, err));
	return tmt_model_keep_map(input->model, &attributes, &input->model->attributes, err);
}

/* Adds the path of each folder that holds a tree. Other items, such as JSON, have no arrays. */
static int find_items(struct tmt_fileset *files, struct tmt_arena *arena, struct tmt_buffer *out,
		      struct tmt_error *err)
{
	TMT_BUFFER(entries);
	TMT_TRY(tmt_fileset_list(files, "", arena, &entries, err));
	TMT_FOR_ITEMS(struct tmt_fileset_entry, entry, &entries) {
		const char *folder = tmt_arena_printf(arena, "%s/", entry->name);
		int rc = -ENOENT;
		for (const char *const *marker = tmt_format_orbax.in_folder->markers;
		     entry->is_directory && *marker && rc == -ENOENT; marker++) {
			uint64_t size;
			const char *path = tmt_arena_printf(arena, "%s/%s", entry->name, *marker);
			rc = folder && path ? tmt_fileset_examine(files, path, &size, err) :
					      tmt_fail_memory(err);
		}
		if (rc == 0)
			tmt_buffer_add(out, &folder, sizeof(folder));
		else if (rc != -ENOENT)
			return rc;
	}
	return tmt_buffer_check(out, err);
}

static int step_read(const struct tmt_folder_input *input, struct tmt_error *err)
{
	TMT_ARENA(arena);
	TMT_BUFFER(folders);
	TMT_CBOR_MAP(attributes);
	TMT_TRY(check_finished(input, err));
	TMT_TRY(find_items(input->files, &arena, &folders, err));
	size_t count = TMT_ITEM_COUNT(&folders, const char *);
	if (count == 0)
		return tmt_fail(err, ENOMEDIUM, "it is an Orbax step without a tree of arrays");
	TMT_FOR_ITEMS(const char *, folder, &folders) {
		int rc = read_item((struct item){ input, *folder, count > 1 ? *folder : "",
						  .attributes = &attributes },
				   err);
		if (rc < 0)
			return tmt_fail_in(err, rc == -ENOMEDIUM ? -EBADMSG : rc, "%s",
					   TMT_SHOW(tmt_span_of(*folder)));
	}
	return tmt_model_keep_map(input->model, &attributes, &input->model->attributes, err);
}

static bool is_marker(struct tmt_source *source, struct tmt_span head)
{
	return tmt_zarr_is_marker(&tmt_format_orbax, source);
}

static int read_beside(const struct tmt_format_input *input, struct tmt_error *err)
{
	return tmt_zarr_read_beside(&tmt_format_orbax, input, err);
}

const struct tmt_format tmt_format_orbax = {
	.name = "orbax",
	.search = is_marker,
	.read = read_beside,
	.in_folder =
		&(const struct tmt_folder_format){
			.markers = { "_METADATA", "manifest.ocdbt" },
			.own_entries = { "*" },
			.lists_tensors = true,
			.read = item_read,
		},
};

const struct tmt_format tmt_format_orbax_step = {
	.name = "orbax",
	.in_folder =
		&(const struct tmt_folder_format){
			.markers = { "_CHECKPOINT_METADATA" },
			.own_entries = { "*" },
			.read = step_read,
		},
};
