/* .meta/attrs, which shows each of the model's attributes as a file of text. */
#include "tree/views/attributes.h"

#include "edit/attribute_text.h"
#include "edit/attribute_type.h"
#include "format/gguf/types.h"
#include "model/name.h"
#include "tree/handle.h"
#include "tree/place.h"
#include "tree/views/attribute_file.h"
#include "tree/views/views.h"

#include <fcntl.h>
#include <stdio.h>

/* A value is held in memory, and is part of every manifest. */
#define MAX_VALUE (256 * TMT_MIB)
#define TYPE_XATTR "user.tensor.type"

/* Guarded by the edit lock, but for `size`. */
struct attribute_node {
	struct tmt_node node;
	_Atomic uint64_t size;
	unsigned writers;
	struct tmt_buffer text; /* what the writers have written */
	bool is_dirty;
	bool is_typed; /* by the user, so a number keeps its width even outside a GGUF model */
	/* The open that last committed `text`, if that is still the value. It goes on from its own
	 * text, which may be longer than the value as it is shown. */
	const struct tmt_handle *author;
};

static const struct tmt_node_kind attribute_kind;

static struct attribute_node *as_attribute(const struct tmt_node *node)
{
	return (struct attribute_node *)node;
}

static struct tmt_span value_of(const struct tmt_tree *tree, struct tmt_span key)
{
	return tmt_live_attributes_get(&tree->model.attributes, key);
}

static struct tmt_span recorded_type(const struct tmt_tree *tree, struct tmt_span key)
{
	return tmt_attributes_get(tree->container->model->attribute_types, key);
}

/* Absent if the file is new, or has been removed. */
static struct tmt_span stored_value(const struct tmt_node *node)
{
	return node->entry.parent ? value_of(node->tree, tmt_node_component(node)) : TMT_NO_SPAN;
}

static void add_text(struct tmt_buffer *out, const struct tmt_node *node)
{
	if (as_attribute(node)->is_dirty)
		tmt_buffer_add_span(out, tmt_buffer_span(&as_attribute(node)->text));
	else if (stored_value(node).bytes)
		tmt_attribute_show(out, stored_value(node));
}

/* Stages that `key` gets the item `value`, or is removed if that is absent. */
static int stage_value(struct tmt_edit *edit, struct tmt_span key, struct tmt_span value,
		       struct tmt_error *err)
{
	if (value.bytes)
		TMT_TRY(tmt_store_check_name(edit->tree->editor.store, key, err));
	return tmt_transaction_patch_attribute(&edit->transaction, key, value, err);
}

static int stage_removal(struct tmt_edit *edit, const struct tmt_node *node, struct tmt_error *err)
{
	return stored_value(node).bytes ?
		       stage_value(edit, tmt_node_component(node), TMT_NO_SPAN, err) :
		       0;
}

/* Adds the item that `text` stands for, as the new value of `key`, which the file `node` has or is
 * about to have. */
static int parse_text(struct tmt_buffer *out, const struct tmt_node *node, struct tmt_span key,
		      struct tmt_span text, struct tmt_error *err)
{
	TMT_BUFFER(value);
	TMT_BUFFER(number_type);
	const struct tmt_tree *tree = node->tree;
	struct tmt_span previous = value_of(tree, key), type = recorded_type(tree, key);
	TMT_TRY(tmt_attribute_parse(&value, text, previous, err));
	/* A key that was removed and made again, or given a type, is no longer what was recorded.
	 */
	if ((tree->container->model->attribute_types.bytes || as_attribute(node)->is_typed) &&
	    tmt_attribute_add_number_type(&number_type, previous, type))
		type = tmt_buffer_span(&number_type);
	else if (tmt_cbor_kind(previous) != TMT_CBOR_ARRAY || as_attribute(node)->is_typed)
		type = TMT_NO_SPAN;
	TMT_TRY(tmt_buffer_check(&number_type, err));
	if (type.bytes && !tmt_span_equal(previous, tmt_buffer_span(&value)))
		return tmt_gguf_conform(out, tmt_buffer_span(&value), type, err);
	TMT_SWAP(*out, value);
	return 0;
}

static int stage_text(struct tmt_edit *edit, const struct tmt_node *node, struct tmt_span key,
		      struct tmt_span text, struct tmt_error *err)
{
	TMT_BUFFER(value);
	TMT_TRY(parse_text(&value, node, key, text, err));
	return stage_value(edit, key, tmt_buffer_span(&value), err);
}

/* The same for the text of a file, which may have a line end that is not meant. */
static int stage_file_text(struct tmt_edit *edit, struct tmt_span key, const struct tmt_node *node,
			   struct tmt_error *err)
{
	TMT_BUFFER(text);
	add_text(&text, node);
	TMT_TRY(tmt_buffer_check(&text, err));
	struct tmt_span previous = value_of(edit->tree, key);
	return stage_text(edit, node, key,
			  tmt_attribute_text_trim(tmt_buffer_span(&text), previous), err);
}

static int stage_new_file(struct tmt_edit *edit, struct tmt_span key, struct tmt_node **out,
			  struct tmt_error *err)
{
	struct tmt_node *directory = edit->tree->attributes_directory;
	struct tmt_dirent entry = { .parent = &directory->entry };
	TMT_TRY(tmt_edit_add(edit, &attribute_kind, out, err));
	if (!tmt_paths_choose_name(&edit->tree->names, &entry, key))
		return tmt_fail_memory(err);
	TMT_AUTOFREE char *name = entry.name;
	return tmt_edit_move(edit, *out, directory, tmt_span_of(name), key, 0, err);
}

static struct tmt_node *find_file(struct tmt_tree *tree, struct tmt_span name, struct tmt_span key)
{
	TMT_TREE_LOCKED(tree);
	struct tmt_node *node = tmt_node_child(tree->attributes_directory, name);
	if (node && tmt_span_equal(tmt_node_component(node), key))
		return node;
	/* Its name may have been shortened or numbered. */
	if (value_of(tree, key).bytes)
		TMT_FOR_CHILDREN(child, tree->attributes_directory)
			if (tmt_span_equal(tmt_node_component(child), key))
				return child;
	return NULL;
}

int tmt_attributes_set(struct tmt_edit *edit, struct tmt_span key, struct tmt_span text,
		       struct tmt_error *err)
{
	TMT_BUFFER(name);
	tmt_name_add_escaped(&name, key);
	TMT_TRY(tmt_buffer_check(&name, err));
	struct tmt_node *node = find_file(edit->tree, tmt_buffer_span(&name), key);
	if (!text.bytes) {
		TMT_TRY(node ? stage_removal(edit, node, err) : -ENODATA);
		TMT_TRY(tmt_edit_remove(edit, node, err));
		return tmt_edit_commit(edit, err);
	}
	if (!node)
		TMT_TRY(stage_new_file(edit, key, &node, err));
	TMT_TRY(stage_text(edit, node, key, text, err));
	TMT_TRY(tmt_edit_commit(edit, err));
	as_attribute(node)->author = NULL;
	TMT_TREE_LOCKED(edit->tree);
	tmt_node_touch(node, true);
	return 0;
}

/* Throws the uncommitted text away. A new file then goes. */
static int fail_writer(struct tmt_handle *handle, int rc)
{
	struct tmt_node *node = handle->node;
	as_attribute(node)->is_dirty = false;
	as_attribute(node)->author = NULL;
	handle->writer = (struct tmt_writer){ .failure = rc };
	TMT_TREE_LOCKED(node->tree);
	if (node->entry.parent && !stored_value(node).bytes)
		tmt_node_remove(node);
	return rc;
}

/* Makes `text` the file's, at least `size` bytes long or with `cut` exactly so. */
static int begin_change(struct tmt_handle *handle, uint64_t size, bool cut, struct tmt_error *err)
{
	struct attribute_node *file = as_attribute(handle->node);
	TMT_TRY(handle->writer.failure);
	if (size > MAX_VALUE)
		return fail_writer(handle,
				   tmt_fail(err, EFBIG, "an attribute is limited to 256 MiB"));
	if (!file->is_dirty && file->author != handle) {
		tmt_buffer_free(&file->text);
		add_text(&file->text, handle->node);
	}
	tmt_buffer_resize(&file->text, cut ? size : tmt_max(size, file->text.len));
	if (file->text.failed)
		return fail_writer(handle, tmt_fail_memory(err));
	file->is_dirty = handle->writer.has_changed = true;
	TMT_TREE_LOCKED(handle->node->tree);
	tmt_node_touch(handle->node, true);
	return 0;
}

static int attribute_open(struct tmt_handle *handle, int flags, bool is_new, struct tmt_error *err)
{
	TMT_EDIT_LOCKED(handle->node->tree);
	if (!handle->is_writable) {
		add_text(&handle->snapshot, handle->node);
		return tmt_buffer_check(&handle->snapshot, err);
	}
	as_attribute(handle->node)->writers++;
	handle->writer.has_written = is_new && !(flags & O_TRUNC);
	return is_new || flags & O_TRUNC ? begin_change(handle, 0, true, err) : 0;
}

static void attribute_close(struct tmt_handle *handle)
{
	struct attribute_node *file = as_attribute(handle->node);
	if (!handle->is_writable)
		return;
	TMT_EDIT_LOCKED(handle->node->tree);
	if (file->author == handle)
		file->author = NULL;
	if (--file->writers == 0) {
		tmt_buffer_free(&file->text);
		file->is_dirty = false;
	}
}

static int attribute_read(struct tmt_handle *handle, size_t len, uint64_t offset,
			  struct tmt_read_result *out, struct tmt_error *err)
{
	if (!handle->is_writable)
		return tmt_handle_read_plain(handle, len, offset, out, err);
	TMT_BUFFER(text);
	TMT_EDIT_LOCKED(handle->node->tree);
	add_text(&text, handle->node);
	TMT_TRY(tmt_buffer_check(&text, err));
	return tmt_read_result_from_bytes(out, tmt_buffer_span(&text), len, offset, err);
}

/* Few programs check close(), so a value that can already be told to be wrong fails the write. */
static int check_appended(struct tmt_handle *handle, size_t start, struct tmt_error *err)
{
	TMT_BUFFER(value);
	const struct tmt_node *node = handle->node;
	struct tmt_span text = tmt_buffer_span(&as_attribute(node)->text);
	if (!tmt_attribute_text_is_decided(text, start, stored_value(node)))
		return 0;
	int rc = parse_text(&value, node, tmt_node_component(node), text, err);
	return rc < 0 ? fail_writer(handle, rc) : 0;
}

static int attribute_write(struct tmt_handle *handle, struct tmt_span bytes, uint64_t offset,
			   struct tmt_error *err)
{
	struct tmt_buffer *text = &as_attribute(handle->node)->text;
	TMT_EDIT_LOCKED(handle->node->tree);
	TMT_TRY(begin_change(handle, 0, false, err));
	size_t old_len = text->len;
	if (offset == TMT_APPEND)
		offset = old_len;
	TMT_TRY(begin_change(handle, offset + bytes.len, false, err));
	if (bytes.len > 0)
		memcpy(text->bytes + offset, bytes.bytes, bytes.len);
	handle->writer.has_written = true;
	return offset == old_len ? check_appended(handle, old_len, err) : 0;
}

static int attribute_resize(struct tmt_handle *handle, uint64_t size, struct tmt_error *err)
{
	TMT_EDIT_LOCKED(handle->node->tree);
	return begin_change(handle, size, true, err);
}

static int attribute_commit(struct tmt_handle *handle, enum tmt_commit_trigger trigger,
			    struct tmt_error *err)
{
	struct tmt_node *node = handle->node;
	TMT_EDIT(edit, node->tree);
	if (!tmt_writer_commits_at(&handle->writer, trigger))
		return tmt_writer_result(&handle->writer, trigger);
	handle->writer.has_changed = handle->writer.has_written = false;
	if (!handle->is_writable || !node->entry.parent || !as_attribute(node)->is_dirty)
		return 0;
	int rc = stage_file_text(&edit, tmt_node_component(node), node, err);
	if (rc < 0 || (rc = tmt_edit_commit(&edit, err)) < 0)
		return fail_writer(handle, rc);
	as_attribute(node)->is_dirty = false;
	as_attribute(node)->author = handle;
	return 0;
}

static void attribute_discard(struct tmt_handle *handle)
{
	TMT_EDIT_LOCKED(handle->node->tree);
	if (handle->writer.has_changed)
		fail_writer(handle, -EIO);
}

static void attribute_prepare(struct tmt_node *node)
{
	struct attribute_node *file = as_attribute(node);
	TMT_BUFFER(text);
	TMT_EDIT_LOCKED(node->tree);
	if (!file->is_dirty)
		add_text(&text, node);
	file->size = file->is_dirty ? file->text.len : text.len;
}

/* The attributes are also the root's xattrs, and so have its permissions. */
static void attribute_describe(struct tmt_node *node, struct tmt_entry *entry)
{
	struct tmt_permissions root = node->tree->root->permissions;
	entry->status.st_uid = root.uid;
	entry->status.st_gid = root.gid;
	entry->status.st_mode = node->kind->file ? root.mode & DEFFILEMODE : root.mode;
	entry->status.st_size = node->kind->file ? (off_t)as_attribute(node)->size : 0;
	entry->is_volatile = true;
}

/* It is not listed, since it means nothing on a copy of the file. */
static int attribute_get_xattr(struct tmt_node *node, const char *name, struct tmt_buffer *out)
{
	if (!name || strcmp(name, TYPE_XATTR) != 0)
		return name ? -ENODATA : 0;
	TMT_EDIT_LOCKED(node->tree);
	if (!node->entry.parent)
		return -ENODATA;
	tmt_attribute_add_type_name(out, stored_value(node),
				    recorded_type(node->tree, tmt_node_component(node)));
	return out->failed ? -ENOMEM : 0;
}

bool tmt_is_attribute_file(const struct tmt_node *node)
{
	return node->kind == &attribute_kind;
}

int tmt_attribute_file_set_xattr(struct tmt_node *node, const char *name, struct tmt_span value,
				 struct tmt_error *err)
{
	if (strcmp(name, TYPE_XATTR) != 0)
		return -EOPNOTSUPP;
	TMT_TRY(tmt_tree_check_writable(node->tree, err));
	TMT_EDIT(edit, node->tree);
	if (!node->entry.parent)
		return -ENOENT;
	struct tmt_span key = tmt_node_component(node);
	struct tmt_span type = value.bytes ? tmt_span_trim(value) : TMT_SPAN("string");
	TMT_BUFFER(text);
	TMT_BUFFER(item);
	tmt_attribute_add_type_name(&text, stored_value(node), recorded_type(node->tree, key));
	if (!text.failed && tmt_span_equal(tmt_buffer_span(&text), type))
		return 0;
	text.len = 0;
	add_text(&text, node);
	TMT_TRY(tmt_buffer_check(&text, err));
	TMT_TRY(tmt_attribute_parse_as(&item, type, tmt_buffer_span(&text),
				       recorded_type(node->tree, key), err));
	TMT_TRY(stage_value(&edit, key, tmt_buffer_span(&item), err));
	TMT_TRY(tmt_edit_commit(&edit, err));
	as_attribute(node)->author = NULL;
	as_attribute(node)->is_typed = true;
	TMT_TREE_LOCKED(node->tree);
	tmt_node_touch(node, true);
	return 0;
}

static void attribute_free(struct tmt_node *node)
{
	tmt_buffer_free(&as_attribute(node)->text);
}

static const struct tmt_file_ops file_operations = {
	.open = attribute_open,
	.read = attribute_read,
	.close = attribute_close,
	.write = attribute_write,
	.resize = attribute_resize,
	.commit = attribute_commit,
	.discard = attribute_discard,
};

static const struct tmt_node_kind attribute_kind = {
	.size = sizeof(struct attribute_node),
	.file = &file_operations,
	.has_derived_permissions = true,
	.prepare = attribute_prepare,
	.describe = attribute_describe,
	.get_xattr = attribute_get_xattr,
	.free = attribute_free,
};

static int add_empty_file(struct tmt_place place, struct tmt_permissions permissions,
			  struct tmt_node **out, struct tmt_error *err)
{
	TMT_EDIT(edit, place.directory->tree);
	TMT_TRY(tmt_place_check_name(place, err));
	TMT_TRY(tmt_place_add(&edit, place, &attribute_kind, permissions, out, err));
	return tmt_place_commit_new(&edit, *out, err);
}

static int create_file(struct tmt_place place, struct tmt_permissions permissions, int flags,
		       struct tmt_node **out, struct tmt_handle **handle, struct tmt_error *err)
{
	TMT_TRY(add_empty_file(place, permissions, out, err));
	return tmt_place_open_new(*out, flags, handle, err);
}

static int remove_file(struct tmt_place place, bool is_directory, struct tmt_error *err)
{
	TMT_EDIT(edit, place.directory->tree);
	struct tmt_node *node;
	TMT_TRY(tmt_place_remove(&edit, place, is_directory, &node, err));
	TMT_TRY(stage_removal(&edit, node, err));
	return tmt_edit_commit(&edit, err);
}

/* A value keeps its type under a new key, but over another it becomes that one's text. */
static int rename_file(struct tmt_place from, struct tmt_place to, unsigned flags,
		       struct tmt_error *err)
{
	TMT_EDIT(edit, from.directory->tree);
	struct tmt_renaming renaming;
	TMT_TRY(flags & RENAME_EXCHANGE ? -EINVAL :
					  tmt_place_rename(&edit, from, to, flags, &renaming, err));
	const struct tmt_node *node = renaming.node;
	if (!node)
		return 0;
	if (!renaming.target)
		TMT_TRY(tmt_place_check_name(to, err));
	struct tmt_span key = tmt_dirent_component(tmt_staged_entry(node));
	bool keeps_value = stored_value(node).bytes && !as_attribute(node)->is_dirty &&
			   !(renaming.target && stored_value(renaming.target).bytes);
	TMT_TRY(stage_removal(&edit, node, err));
	TMT_TRY(keeps_value ? stage_value(&edit, key, stored_value(node), err) :
			      stage_file_text(&edit, key, node, err));
	return tmt_edit_commit(&edit, err);
}

static const struct tmt_node_kind directory_kind = {
	.size = sizeof(struct tmt_node),
	.directory = &(const struct tmt_directory_ops){ .create = create_file,
							.remove = remove_file,
							.rename = rename_file },
	.has_derived_permissions = true,
	.has_volatile_names = true,
	.describe = attribute_describe,
};

/* False without memory. */
static bool add_files(struct tmt_node *directory, const char *prefix)
{
	struct tmt_tree *tree = directory->tree;
	struct tmt_error ignored;
	struct tmt_span attributes;
	if (tmt_live_attributes_map(&tree->model.attributes, &attributes, &ignored) < 0)
		return false;
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(attributes);
	for (struct tmt_span key, value; tmt_attributes_next(&cursor, &key, &value);) {
		const struct tmt_node *same = tmt_node_child(directory, key);
		if (!tmt_span_starts(key, prefix) ||
		    (same && tmt_span_equal(tmt_node_component(same), key)))
			continue;
		uint64_t cookie = tmt_node_new_cookie(directory);
		struct tmt_node *node = cookie ? tmt_node_new(tree, &attribute_kind) : NULL;
		if (!node)
			return false;
		node->entry.parent = &directory->entry;
		if (!tmt_paths_choose_name(&tree->names, &node->entry, key))
			return false;
		tmt_node_attach(directory, node, cookie);
	}
	return true;
}

bool tmt_attributes_build(struct tmt_node *meta)
{
	meta->tree->attributes_directory = tmt_node_add(meta, &directory_kind, "attrs", true);
	return meta->tree->attributes_directory && add_files(meta->tree->attributes_directory, "");
}

void tmt_attributes_reload(struct tmt_tree *tree, const char *prefix)
{
	TMT_TREE_LOCKED(tree);
	TMT_FOR_CHILDREN(child, tree->attributes_directory)
		if (tmt_span_starts(tmt_node_component(child), prefix))
			tmt_node_remove(child);
	add_files(tree->attributes_directory, prefix);
}
