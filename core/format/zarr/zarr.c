/* A Zarr store: one array, or a tree of groups whose arrays are named by their paths. */
#include "format/zarr/zarr.h"

#include "model/attributes.h"

enum { MAX_DEPTH = 64 };

struct walk {
	const struct tmt_folder_input *input;
	struct zarr_store store;
	struct tmt_buffer prefix; /* of the node at hand: empty, or ends in a slash */
	struct tmt_cbor_map attributes;
	uint64_t folders;
};

struct node {
	enum { NO_NODE, GROUP, ARRAY } kind;
	struct tmt_buffer document, zattrs;
};

static void node_free(struct node *node)
{
	tmt_buffer_free(&node->document);
	tmt_buffer_free(&node->zattrs);
}
#define NODE(name) TMT_CLEANUP(node_free) struct node name = { 0 }

static int load_json(struct walk *walk, const char *name, struct tmt_buffer *out,
		     struct tmt_error *err)
{
	return tmt_zarr_load_json(walk->input->runtime, &walk->store,
				  tmt_buffer_string(&walk->prefix), name, out, err);
}

static int load_node(struct walk *walk, struct node *node, struct tmt_error *err)
{
	TMT_TRY(load_json(walk, "zarr.json", &node->document, err));
	if (node->document.len > 0) {
		struct tmt_span type = tmt_cbor_get(tmt_buffer_span(&node->document), "node_type");
		node->kind = tmt_cbor_text_is(type, "group") ? GROUP : ARRAY;
		return 0;
	}
	TMT_TRY(load_json(walk, ".zarray", &node->document, err));
	bool is_array = node->document.len > 0;
	if (!is_array)
		TMT_TRY(load_json(walk, ".zgroup", &node->document, err));
	if (node->document.len == 0)
		return 0;
	node->kind = is_array ? ARRAY : GROUP;
	return load_json(walk, ".zattrs", &node->zattrs, err);
}

static struct tmt_span name_of(const struct walk *walk)
{
	return walk->prefix.len ? (struct tmt_span){ walk->prefix.bytes, walk->prefix.len - 1 } :
				  TMT_DATA;
}

/* A group's attributes become the container's, under the group's path. */
static int add_node(struct walk *walk, const struct node *node, struct tmt_error *err)
{
	struct tmt_span document = tmt_buffer_span(&node->document), key, value;
	struct tmt_span attributes = node->zattrs.len ? tmt_buffer_span(&node->zattrs) :
							tmt_cbor_get(document, "attributes");
	const char *prefix = tmt_buffer_string(&walk->prefix);
	if (node->kind == ARRAY)
		return tmt_zarr_add_array(walk->input->model, &walk->store, prefix, name_of(walk),
					  document, attributes, err);
	if (tmt_cbor_kind(attributes) != TMT_CBOR_MAP)
		return 0;
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(attributes);
	while (tmt_attributes_next(&cursor, &key, &value)) {
		TMT_BUFFER(path);
		tmt_buffer_add_escaped(&path, tmt_buffer_span(&walk->prefix));
		tmt_buffer_add_span(&path, key);
		TMT_TRY(tmt_buffer_check(&path, err));
		tmt_buffer_add_span(tmt_cbor_map_key(&walk->attributes, tmt_buffer_span(&path)),
				    value);
		TMT_TRY(tmt_format_check_header_size(walk->attributes.pairs.len, err));
	}
	return 0;
}

/* Loads and adds the node at the prefix. Below the root, a damaged document costs only its node. */
static int read_node(struct walk *walk, struct node *node, struct tmt_error *err)
{
	TMT_TRY(tmt_buffer_check(&walk->prefix, err));
	if (++walk->folders > TMT_MAX_TENSORS)
		return tmt_fail(err, EFBIG, "it has more folders than the limit of 10 million");
	int rc = load_node(walk, node, err);
	if (rc == -EBADMSG && walk->prefix.len > 0) {
		node->kind = ARRAY;
		return tmt_format_skip(walk->input->model, name_of(walk), rc, err);
	}
	TMT_TRY(rc);
	return node->kind == NO_NODE ? 0 : add_node(walk, node, err);
}

static bool is_chunk_name(const char *name)
{
	name += name[0] == 'c';
	return name[strspn(name, "0123456789.")] == '\0';
}

static int read_children(struct walk *walk, bool is_group, unsigned depth, struct tmt_error *err);

/* A folder without a document is a group all the same, since some writers make none for those.
 * Returns 1 if it seems to be part of a chunk's key instead. */
static int read_folder(struct walk *walk, bool may_be_key, unsigned depth, struct tmt_error *err)
{
	NODE(node);
	TMT_TRY(read_node(walk, &node, err));
	int has_chunks =
		node.kind == ARRAY ? 0 : read_children(walk, node.kind == GROUP, depth + 1, err);
	if (has_chunks <= 0 || node.kind == GROUP)
		return has_chunks < 0 ? has_chunks : 0;
	return may_be_key ?
		       1 :
		       tmt_model_skip_damaged(walk->input->model, name_of(walk),
					      "it has chunks, but no zarr.json or .zarray", err);
}

/* Returns 1 if there are chunks among them. */
static int read_children(struct walk *walk, bool is_group, unsigned depth, struct tmt_error *err)
{
	TMT_ARENA(arena);
	TMT_BUFFER(entries);
	size_t len = walk->prefix.len;
	const char *path = len ? tmt_arena_copy(&arena, name_of(walk)).bytes : "";
	if (!path)
		return tmt_fail_memory(err);
	if (depth > MAX_DEPTH)
		return tmt_fail(err, EFBIG, "its groups are nested deeper than the limit of 64");
	TMT_TRY(tmt_fileset_list(walk->store.files, path, &arena, &entries, err));
	int has_chunks = 0;
	TMT_FOR_ITEMS(struct tmt_fileset_entry, entry, &entries) {
		int rc = is_chunk_name(entry->name);
		tmt_buffer_add_string(&walk->prefix, entry->name);
		if (entry->is_directory) {
			tmt_buffer_add_byte(&walk->prefix, '/');
			rc = read_folder(walk, rc && !is_group, depth, err);
		} else if (tmt_format_is_usual_name(entry->name) && entry->name[0] != '.') {
			rc = tmt_model_skip(walk->input->model, tmt_buffer_span(&walk->prefix),
					    "it is a file of another format within the store", err);
		}
		TMT_TRY(rc);
		has_chunks |= rc;
		walk->prefix.len = len;
	}
	return has_chunks;
}

/* Where folders cannot be listed, the consolidated metadata names the nodes. It may be out of date,
 * so their own documents are read. */
static int read_consolidated(struct walk *walk, const struct node *root, struct tmt_error *err)
{
	TMT_BUFFER(zmetadata);
	struct tmt_span all =
		tmt_cbor_get(tmt_buffer_span(&root->document), "consolidated_metadata");
	if (tmt_cbor_kind(all) != TMT_CBOR_MAP) {
		TMT_TRY(load_json(walk, ".zmetadata", &zmetadata, err));
		all = zmetadata.len ? tmt_buffer_span(&zmetadata) : TMT_NO_SPAN;
	}
	struct tmt_span nodes = tmt_cbor_get(all, "metadata"), path, copy;
	if (tmt_cbor_kind(nodes) != TMT_CBOR_MAP)
		return tmt_fail(
			err, ENOTSUP,
			"it is a Zarr group without consolidated metadata, on a server that "
			"does not list folders; name one of its arrays");
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(nodes);
	while (tmt_attributes_next(&cursor, &path, &copy)) {
		if (zmetadata.len && !tmt_span_ends(path, "/.zarray") &&
		    !tmt_span_ends(path, "/.zgroup"))
			continue;
		NODE(node);
		walk->prefix.len = 0;
		path.len -= zmetadata.len ? strlen("/.zarray") : 0;
		tmt_buffer_add_span(&walk->prefix, path);
		tmt_buffer_add_byte(&walk->prefix, '/');
		if (tmt_span_has(path, '\0'))
			return tmt_malformed(err, "'%s' is not a path", TMT_SHOW(path));
		TMT_TRY(read_node(walk, &node, err));
		if (node.kind == NO_NODE)
			TMT_TRY(tmt_model_skip_damaged(
				walk->input->model, path,
				"it is in the consolidated metadata, but missing", err));
	}
	return 0;
}

static void walk_free(struct walk *walk)
{
	tmt_buffer_free(&walk->prefix);
	tmt_cbor_map_free(&walk->attributes);
}

static int zarr_read(const struct tmt_folder_input *input, struct tmt_error *err)
{
	TMT_CLEANUP(walk_free) struct walk walk = { .input = input, .store.files = input->files };
	NODE(root);
	TMT_TRY(read_node(&walk, &root, err));
	if (root.kind == NO_NODE)
		return tmt_fail(err, ENOMEDIUM, "it is not a Zarr store");
	if (!tmt_cbor_get(tmt_buffer_span(&root.document), "zarr_format").bytes)
		return tmt_malformed(err, "it is a Zarr store whose document has no 'zarr_format'");
	if (root.kind == ARRAY)
		return 0;
	int rc = read_children(&walk, true, 0, err);
	TMT_TRY(rc == -ENOTSUP && walk.folders == 1 ? read_consolidated(&walk, &root, err) : rc);
	return tmt_model_keep_map(input->model, &walk.attributes, &input->model->attributes, err);
}

static bool is_marker(struct tmt_source *source, struct tmt_span head)
{
	return tmt_zarr_is_marker(&tmt_format_zarr, source);
}

static int read_beside(const struct tmt_format_input *input, struct tmt_error *err)
{
	return tmt_zarr_read_beside(&tmt_format_zarr, input, err);
}

const struct tmt_format tmt_format_zarr = {
	.name = "zarr",
	.search = is_marker,
	.read = read_beside,
	.in_folder =
		&(const struct tmt_folder_format){
			.markers = { "zarr.json", ".zarray", ".zgroup" },
			.own_entries = { "*" },
			.lists_tensors = true,
			.read = zarr_read,
		},
};
