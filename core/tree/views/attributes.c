#include "tree/views/attributes.h"

#include "edit/attribute_text.h"
#include "format/gguf/types.h"
#include "open/transforms.h"
#include "tree/naming.h"

#include <fcntl.h>

/* The value is held in memory, and is part of every manifest. */
#define MAX_VALUE (256 * TMT_MIB)

/* A value that is being written. It lasts while any writer has the file open. */
struct tmt_attribute_edit {
	struct tmt_buffer text;
	bool is_dirty;
	/* The open that last committed `text`, if it is still the value. That open goes on from its
	 * own text, which may be longer than the value as it is shown. */
	const struct tmt_handle *author;
	unsigned writers;
};

static struct tmt_span stored_value(const struct tmt_tree *tree, const struct tmt_node *node)
{
	if (!node->parent)
		return TMT_NO_SPAN;
	return tmt_attribute_index_get(&tree->attribute_index, tmt_node_component(node));
}

static bool is_dirty(const struct tmt_node *node)
{
	return node->attribute_edit && node->attribute_edit->is_dirty;
}

static void add_text(struct tmt_buffer *out, const struct tmt_tree *tree,
		     const struct tmt_node *node)
{
	struct tmt_span value = stored_value(tree, node);
	if (is_dirty(node))
		tmt_buffer_add_span(out, tmt_buffer_span(&node->attribute_edit->text));
	else if (value.bytes)
		tmt_attribute_show(out, value);
}

static struct tmt_node *add_file(struct tmt_tree *tree, struct tmt_span key)
{
	return tmt_naming_add(tree, tree->attributes_directory, &tmt_attribute_file_ops, key, key);
}

int tmt_attribute_files_build(struct tmt_tree *tree, struct tmt_error *err)
{
	TMT_TRY(tmt_attribute_index_build(&tree->attribute_index, tree->attributes, err));
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(tree->attributes);
	for (struct tmt_span key, value; tmt_attributes_next(&cursor, &key, &value);) {
		struct tmt_node *same = tmt_node_child(tree, tree->attributes_directory, key);
		bool repeats = same && tmt_span_equal(tmt_node_component(same), key);
		if (!repeats && !add_file(tree, key))
			return tmt_fail_memory(err);
	}
	return 0;
}

/* As tmt_attributes_with(), but the order stays, for the GGUF view. */
static void add_with(struct tmt_buffer *out, struct tmt_span attributes, struct tmt_span key,
		     struct tmt_span value)
{
	TMT_BUFFER(pair);
	tmt_cbor_add_head(&pair, TMT_CBOR_MAP, 1);
	tmt_cbor_add_text(&pair, key);
	tmt_buffer_add_span(&pair, value.bytes ? value : TMT_SPAN("\xf6"));
	struct tmt_span map = pair.failed ? TMT_NO_SPAN : tmt_buffer_span(&pair);
	tmt_attributes_patch(out, attributes, value.bytes ? map : TMT_NO_SPAN,
			     value.bytes ? TMT_NO_SPAN : map);
	out->failed |= pair.failed;
}

/* Commits `attributes` with `key` set to the item `value`, or removed. */
static int commit_with(struct tmt_tree *tree, struct tmt_span attributes, struct tmt_span key,
		       struct tmt_span value, struct tmt_error *err)
{
	TMT_BUFFER(updated);
	TMT_ATTRIBUTE_INDEX(index);
	TMT_TRY(tmt_store_check_name(tree->editor.store, key, err));
	add_with(&updated, attributes, key, value);
	TMT_TRY(tmt_buffer_check(&updated, err));
	struct tmt_span span = tmt_buffer_span(&updated);
	TMT_TRY(tmt_attribute_index_build(&index, span, err));
	TMT_BUFFER(stored);
	tmt_transforms_add_stored_attributes(&stored, tree->container, span);
	TMT_TRY(tmt_buffer_check(&stored, err));
	struct tmt_span whole = tmt_buffer_span(&stored);
	TMT_TRY(tmt_store_apply(tree->editor.store, NULL, 0, &whole, err));
	TMT_SWAP(tree->attribute_bytes, updated);
	TMT_SWAP(tree->attribute_index, index);
	tree->attributes = span;
	tmt_tree_note_change(tree);
	return 0;
}

/* Adds the item that `text` stands for, as a value of `key` in place of `previous`. */
static int parse_text(struct tmt_buffer *out, const struct tmt_tree *tree, struct tmt_span key,
		      struct tmt_span previous, struct tmt_span text, struct tmt_error *err)
{
	TMT_BUFFER(value);
	struct tmt_span type = tmt_attributes_get(tree->container->model->attribute_types, key);
	TMT_TRY(tmt_attribute_parse(&value, text, previous, err));
	/* A key that was removed and made again is text, whatever it was. */
	if (type.bytes && previous.bytes && tmt_cbor_kind(previous) != TMT_CBOR_TEXT &&
	    !tmt_span_equal(previous, tmt_buffer_span(&value)))
		return tmt_gguf_conform(out, tmt_buffer_span(&value), type, err);
	TMT_SWAP(*out, value);
	return 0;
}

static int commit_text(struct tmt_tree *tree, struct tmt_span attributes, struct tmt_span key,
		       struct tmt_span text, struct tmt_error *err)
{
	TMT_BUFFER(value);
	TMT_TRY(parse_text(&value, tree, key, tmt_attributes_get(attributes, key), text, err));
	return commit_with(tree, attributes, key, tmt_buffer_span(&value), err);
}

/* The same for text from a file, which may have a line end that is not meant. */
static int commit_file_text(struct tmt_tree *tree, struct tmt_span attributes, struct tmt_span key,
			    struct tmt_span text, struct tmt_error *err)
{
	return commit_text(tree, attributes, key,
			   tmt_attribute_text_trim(text, tmt_attributes_get(attributes, key)), err);
}

int tmt_attribute_file_drop(struct tmt_tree *tree, struct tmt_node *node, struct tmt_error *err)
{
	if (!stored_value(tree, node).bytes)
		return 0;
	return commit_with(tree, tree->attributes, tmt_node_component(node), TMT_NO_SPAN, err);
}

int tmt_attribute_file_move(struct tmt_tree *tree, struct tmt_node *node, struct tmt_span key,
			    struct tmt_error *err)
{
	TMT_BUFFER(without);
	TMT_BUFFER(text);
	add_with(&without, tree->attributes, tmt_node_component(node), TMT_NO_SPAN);
	TMT_TRY(tmt_buffer_check(&without, err));
	struct tmt_span value = stored_value(tree, node), rest = tmt_buffer_span(&without);
	if (value.bytes && !is_dirty(node) && !tmt_attributes_get(rest, key).bytes)
		return commit_with(tree, rest, key, value, err);
	add_text(&text, tree, node);
	TMT_TRY(tmt_buffer_check(&text, err));
	return commit_file_text(tree, rest, key, tmt_buffer_span(&text), err);
}

static struct tmt_node *file_for(const struct tmt_tree *tree, struct tmt_span key)
{
	TMT_FOR_CHILDREN(child, tree->attributes_directory)
		if (tmt_span_equal(tmt_node_component(child), key))
			return child;
	return NULL;
}

int tmt_container_attribute_set(struct tmt_tree *tree, struct tmt_span key, struct tmt_span text,
				struct tmt_error *err)
{
	struct tmt_node *existing = file_for(tree, key);
	struct tmt_node *node = existing ? existing : add_file(tree, key);
	if (!node)
		return tmt_fail_memory(err);
	int rc = text.bytes ? commit_text(tree, tree->attributes, key, text, err) :
			      tmt_attribute_file_drop(tree, node, err);
	if (rc == 0 && node->attribute_edit)
		node->attribute_edit->author = NULL;
	if (rc < 0 ? !existing : !text.bytes)
		tmt_node_remove(tree, node);
	else if (rc == 0)
		tmt_node_touch(node, true);
	return rc;
}

static uint64_t attribute_size(struct tmt_tree *tree, struct tmt_node *node)
{
	TMT_BUFFER(text);
	if (is_dirty(node))
		return node->attribute_edit->text.len;
	add_text(&text, tree, node);
	return text.len;
}

static int fail_writer(struct tmt_handle *handle, int rc)
{
	struct tmt_node *node = handle->node;
	node->attribute_edit->is_dirty = false;
	node->attribute_edit->author = NULL;
	handle->writer = (struct tmt_writer){ .failure = rc };
	if (node->parent && !stored_value(handle->tree, node).bytes)
		tmt_node_remove(handle->tree, node);
	return rc;
}

/* Makes the edit's text the current one, at least `size` bytes long or with `cut` exactly so. */
static int begin_change(struct tmt_handle *handle, uint64_t size, bool cut, struct tmt_error *err)
{
	struct tmt_attribute_edit *edit = handle->node->attribute_edit;
	if (handle->writer.failure)
		return handle->writer.failure;
	if (size > MAX_VALUE)
		return fail_writer(handle,
				   tmt_fail(err, EFBIG, "an attribute is limited to 256 MiB"));
	if (!edit->is_dirty && edit->author != handle) {
		tmt_buffer_free(&edit->text);
		add_text(&edit->text, handle->tree, handle->node);
	}
	tmt_buffer_resize(&edit->text, cut ? size : tmt_max(size, edit->text.len));
	if (edit->text.failed)
		return fail_writer(handle, tmt_fail_memory(err));
	edit->is_dirty = handle->writer.has_changed = true;
	tmt_node_touch(handle->node, true);
	return 0;
}

static int attribute_open(struct tmt_handle *handle, int flags, bool is_new, struct tmt_error *err)
{
	struct tmt_node *node = handle->node;
	TMT_LOCKED(&handle->tree->lock);
	if (!handle->is_writable) {
		add_text(&handle->snapshot, handle->tree, node);
		return tmt_buffer_check(&handle->snapshot, err);
	}
	if (!node->attribute_edit &&
	    !(node->attribute_edit = calloc(1, sizeof(*node->attribute_edit))))
		return tmt_fail_memory(err);
	node->attribute_edit->writers++;
	handle->has_edit = true;
	handle->writer.has_written = is_new && !(flags & O_TRUNC);
	return is_new || flags & O_TRUNC ? begin_change(handle, 0, true, err) : 0;
}

static void attribute_close(struct tmt_handle *handle)
{
	struct tmt_node *node = handle->node;
	TMT_LOCKED(&handle->tree->lock);
	if (handle->has_edit && node->attribute_edit->author == handle)
		node->attribute_edit->author = NULL;
	if (handle->has_edit && --node->attribute_edit->writers == 0) {
		tmt_buffer_free(&node->attribute_edit->text);
		free(TMT_TAKE(node->attribute_edit));
	}
}

static int attribute_read(struct tmt_handle *handle, size_t len, uint64_t offset,
			  struct tmt_reading *out, struct tmt_error *err)
{
	if (!handle->is_writable)
		return tmt_reading_from_bytes(out, tmt_buffer_span(&handle->snapshot), len, offset,
					      err);
	TMT_BUFFER(text);
	TMT_LOCKED(&handle->tree->lock);
	add_text(&text, handle->tree, handle->node);
	TMT_TRY(tmt_buffer_check(&text, err));
	return tmt_reading_from_bytes(out, tmt_buffer_span(&text), len, offset, err);
}

/* Few programs check close(), so a value that can already be told to be wrong fails the write. */
static int check_appended(struct tmt_handle *handle, size_t start, struct tmt_error *err)
{
	TMT_BUFFER(value);
	const struct tmt_node *node = handle->node;
	struct tmt_span previous = stored_value(handle->tree, node);
	struct tmt_span text = tmt_buffer_span(&node->attribute_edit->text);
	if (!tmt_attribute_text_is_decided(text, start, previous))
		return 0;
	int rc = parse_text(&value, handle->tree, tmt_node_component(node), previous, text, err);
	return rc < 0 ? fail_writer(handle, rc) : 0;
}

static int attribute_write(struct tmt_handle *handle, struct tmt_span bytes, uint64_t offset,
			   struct tmt_error *err)
{
	TMT_LOCKED(&handle->tree->lock);
	struct tmt_buffer *text = &handle->node->attribute_edit->text;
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
	TMT_LOCKED(&handle->tree->lock);
	return begin_change(handle, size, true, err);
}

static int attribute_commit(struct tmt_handle *handle, enum tmt_occasion occasion,
			    struct tmt_error *err)
{
	struct tmt_tree *tree = handle->tree;
	struct tmt_node *node = handle->node;
	TMT_LOCKED(&tree->lock);
	if (!tmt_writer_commits_at(&handle->writer, occasion))
		return occasion == TMT_AT_RELEASE ? 0 : handle->writer.failure;
	if (!handle->is_writable || !node->parent)
		return 0;
	handle->writer.has_changed = handle->writer.has_written = false;
	if (!is_dirty(node))
		return 0;
	int rc = commit_file_text(tree, tree->attributes, tmt_node_component(node),
				  tmt_buffer_span(&node->attribute_edit->text), err);
	node->attribute_edit->is_dirty = false;
	node->attribute_edit->author = handle;
	return rc < 0 ? fail_writer(handle, rc) : 0;
}

static void attribute_discard(struct tmt_handle *handle)
{
	TMT_LOCKED(&handle->tree->lock);
	if (handle->writer.has_changed)
		fail_writer(handle, -EIO);
}

const struct tmt_file_ops tmt_attribute_file_ops = {
	.size = attribute_size,
	.open = attribute_open,
	.read = attribute_read,
	.close = attribute_close,
	.write = attribute_write,
	.resize = attribute_resize,
	.commit = attribute_commit,
	.discard = attribute_discard,
};
