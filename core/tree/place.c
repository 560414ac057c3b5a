/* Making and removing files and directories. Each first changes the tree, then plans and commits
 * what follows for the container, and puts the tree back if that fails. */
#include "tree/place.h"

#include "tree/naming.h"
#include "tree/revise.h"
#include "tree/tensor_file.h"
#include "tree/views/attributes.h"
#include "tree/views/npy.h"

int tmt_place_check_editable(const struct tmt_tree *tree, const struct tmt_node *directory,
			     struct tmt_error *err)
{
	TMT_TRY(tmt_tree_check_writable(tree, err));
	if (directory->file)
		return -ENOTDIR;
	if (directory->area == TMT_AREA_META)
		return -EPERM;
	return tmt_node_is_attached(tree, directory) ? 0 : -ENOENT;
}

/* The next mount makes paths from names, so a path that its name would not give is refused. */
static int check_survives(const struct tmt_tree *tree, struct tmt_place place,
			  struct tmt_error *err)
{
	struct tmt_span name = tmt_span_of(place.name), prefix = tree->container->model->prefix;
	bool splits_dots = tree->container->options.tree;
	if (!tmt_naming_is_clean(name))
		return tmt_fail(err, EINVAL, "the name '%s' has a control character",
				TMT_SHOW(name));
	if (place.directory->area != TMT_AREA_TENSORS)
		return 0;
	if (splits_dots && tmt_span_has(name, '.'))
		return tmt_fail(
			err, EINVAL,
			"under -o tree a dot makes a directory, so no file can be called '%s'",
			TMT_SHOW(name));
	for (struct tmt_span above = { prefix.bytes, 0 }; above.len < prefix.len; above.len++) {
		char next = prefix.bytes[above.len];
		if ((next == '/' || (next == '.' && splits_dots)) &&
		    tmt_store_has(tree->editor.store, above))
			return tmt_fail(err, ENOTDIR, "subdir leads through the tensor '%s'",
					TMT_SHOW(above));
	}
	return 0;
}

int tmt_place_check(const struct tmt_tree *tree, struct tmt_place place, bool free_too,
		    struct tmt_error *err)
{
	struct tmt_span name = tmt_span_of(place.name);
	TMT_TRY(tmt_place_check_editable(tree, place.directory, err));
	if (name.len > NAME_MAX || tmt_node_depth(place.directory) >= TMT_MAX_DEPTH)
		return -ENAMETOOLONG;
	if (tmt_naming_is_reserved(tree, place.directory, name))
		return tmt_fail(err, EPERM, "the name '%s' is reserved", place.name);
	if (place.directory->area == TMT_AREA_ATTRIBUTES) {
		TMT_TRY(tmt_store_check_name(tree->editor.store, name, err));
		return check_survives(tree, place, err);
	}

	TMT_BUFFER(key);
	tmt_node_add_key(&key, tree, place.directory, name);
	TMT_TRY(tmt_buffer_check(&key, err));
	TMT_TRY(tmt_store_check_name(tree->editor.store, tmt_buffer_span(&key), err));
	if (free_too && tmt_store_has(tree->editor.store, tmt_buffer_span(&key)))
		return tmt_fail(err, EEXIST, "the name '%s' belongs to a tensor under another path",
				TMT_SHOW(tmt_buffer_span(&key)));
	return check_survives(tree, place, err);
}

struct tmt_node *tmt_place_find(const struct tmt_tree *tree, struct tmt_place place)
{
	return place.directory->file ?
		       NULL :
		       tmt_node_child(tree, place.directory, tmt_span_of(place.name));
}

static int add_node(struct tmt_tree *tree, struct tmt_place place, const struct tmt_file_ops *file,
		    struct tmt_identity identity, struct tmt_node **out, struct tmt_error *err)
{
	if (tmt_place_find(tree, place))
		return -EEXIST;
	TMT_TRY(tmt_place_check(tree, place, file != NULL, err));
	struct tmt_node *node =
		tmt_node_add(tree, place.directory, file, tmt_span_of(place.name), TMT_NO_SPAN);
	if (!node)
		return tmt_fail_memory(err);
	node->identity = identity;
	node->identity.mode &= 07777;
	if (place.directory->identity.mode & S_ISGID) {
		node->identity.gid = place.directory->identity.gid;
		node->identity.mode |= file ? 0 : S_ISGID;
	}
	tmt_node_touch(node, true);
	node->atime = node->mtime;
	tmt_node_touch(place.directory, true);
	*out = node;
	return 0;
}

static int give_record(struct tmt_tree *tree, struct tmt_node *node, struct tmt_tensor tensor,
		       struct tmt_error *err)
{
	tensor.key = tensor.name = TMT_NO_SPAN;
	node->record = (struct tmt_record){ .tensor = tmt_tensor_copy(&tensor), .is_owned = true };
	if (node->record.tensor)
		return 0;
	tmt_node_remove(tree, node);
	return tmt_fail_memory(err);
}

static int add_empty_file(struct tmt_tree *tree, struct tmt_place place,
			  struct tmt_identity identity, struct tmt_node **out,
			  struct tmt_error *err)
{
	TMT_LOCKED(&tree->lock);
	bool is_attribute = place.directory->area == TMT_AREA_ATTRIBUTES;
	TMT_TRY(add_node(tree, place, is_attribute ? &tmt_attribute_file_ops : &tmt_tensor_file_ops,
			 identity, out, err));
	struct tmt_part part = {
		.name = TMT_DATA,
		.dtype = tmt_u8,
		.source = tree->container->source,
		.encoding = &tmt_encoding_raw,
	};
	struct tmt_tensor empty = {
		.layout = TMT_DENSE,
		.shape = &part.size,
		.rank = 1,
		.parts = &part,
		.part_count = 1,
	};
	if (!is_attribute)
		TMT_TRY(give_record(tree, *out, empty, err));
	(*out)->references++;
	return 0;
}

int tmt_tree_create(struct tmt_tree *tree, struct tmt_node *directory, const char *name,
		    struct tmt_identity identity, int flags, struct tmt_entry *out,
		    struct tmt_handle **handle, struct tmt_error *err)
{
	if (directory->shown)
		return tmt_npy_create(tree, (struct tmt_place){ directory, name }, identity, flags,
				      out, handle, err);
	struct tmt_node *node;
	TMT_TRY(add_empty_file(tree, (struct tmt_place){ directory, name }, identity, &node, err));
	int rc = tmt_handle_open(tree, node, flags, true, handle, err);

	TMT_LOCKED(&tree->lock);
	if (rc == 0) {
		tmt_node_describe(tree, node, out);
		return 0;
	}
	bool is_listed = node->parent && node->record.role == TMT_UNSAVED;
	if (is_listed)
		tmt_node_detach(tree, node);
	tmt_node_unref(tree, node, 1 + is_listed);
	return rc;
}

int tmt_tree_mkdir(struct tmt_tree *tree, struct tmt_node *directory, const char *name,
		   struct tmt_identity identity, struct tmt_entry *out, struct tmt_error *err)
{
	if (directory->shown)
		return tmt_npy_mkdir(tree, (struct tmt_place){ directory, name }, identity, out,
				     err);
	struct tmt_node *node;
	TMT_LOCKED(&tree->lock);
	if (directory->area != TMT_AREA_TENSORS)
		return -EPERM;
	if (tree->directory_count > tmt_max_directories(tree->tensor_count))
		return tmt_fail(err, ENOSPC, "%zu tensors can have at most %zu directories",
				tree->tensor_count, tmt_max_directories(tree->tensor_count));
	TMT_TRY(add_node(tree, (struct tmt_place){ directory, name }, NULL, identity, &node, err));
	node->references++;
	tmt_node_describe(tree, node, out);
	return 0;
}

int tmt_tree_link(struct tmt_tree *tree, struct tmt_node *node, struct tmt_node *directory,
		  const char *name, struct tmt_entry *out, struct tmt_error *err)
{
	TMT_TRY(tmt_tree_check_writable(tree, err));
	if (node->file != &tmt_tensor_file_ops || directory->area != TMT_AREA_TENSORS)
		return -EPERM;
	TMT_HELD_FILE(held);
	TMT_TRY(tmt_tensor_file_hold(tree, node, &held, err));
	TMT_TRY(tmt_tensor_file_commit(&held, false, err));

	TMT_LOCKED(&tree->lock);
	if (node->record.role == TMT_UNSAVED)
		return -ENOENT;
	if (tmt_content_is_dirty(held.content) && node->is_being_saved)
		return tmt_fail(err, EBUSY, "it is being saved through .as/npy");
	/* Two tensors may have the same range, but not ranges that overlap. */
	tmt_content_share(held.content);
	node->record.tensor->parts[0].can_grow = false;

	struct tmt_node *copy;
	TMT_TRY(add_node(tree, (struct tmt_place){ directory, name }, node->file, node->identity,
			 &copy, err));
	TMT_TRY(give_record(tree, copy, *node->record.tensor, err));
	copy->identity = node->identity;
	copy->mtime = node->mtime;
	tmt_node_touch_moved(copy);
	copy->was_changed = node->was_changed;
	copy->is_typed = node->is_typed;
	int rc = tmt_plan_finish(tree, tmt_plan_copy(tree, copy, node, err), err);
	if (rc < 0) {
		tmt_node_remove(tree, copy);
		return rc;
	}
	copy->references++;
	tmt_node_describe(tree, copy, out);
	return 0;
}

int tmt_place_check_removable(const struct tmt_node *node, bool as_directory)
{
	if (node->cookie == 0)
		return -EPERM;
	if (node->file)
		return as_directory ? -ENOTDIR : 0;
	return !as_directory ? -EISDIR : node->child_count > 0 ? -ENOTEMPTY : 0;
}

static int drop_tensor(struct tmt_tree *tree, struct tmt_node *node, struct tmt_error *err)
{
	struct tmt_node *directory = node->parent;
	tmt_node_detach(tree, node);
	int rc = tmt_plan_drop(tree, node, err);
	if (rc == 0)
		rc = tmt_plan_regroup(tree, directory, err);
	rc = tmt_plan_finish(tree, rc, err);
	tmt_node_attach(tree, directory, node, node->cookie);
	return rc;
}

int tmt_tree_remove(struct tmt_tree *tree, struct tmt_node *directory, const char *name,
		    bool is_directory, struct tmt_error *err)
{
	if (directory->shown)
		return tmt_npy_remove(tree, (struct tmt_place){ directory, name }, is_directory,
				      err);
	TMT_LOCKED(&tree->lock);
	TMT_TRY(tmt_place_check_editable(tree, directory, err));
	struct tmt_node *node = tmt_place_find(tree, (struct tmt_place){ directory, name });
	if (!node)
		return -ENOENT;
	TMT_TRY(tmt_place_check_removable(node, is_directory));
	TMT_TRY(node->area == TMT_AREA_ATTRIBUTES ? tmt_attribute_file_drop(tree, node, err) :
						    drop_tensor(tree, node, err));
	tmt_node_touch(directory, true);
	tmt_node_remove(tree, node);
	return 0;
}

int tmt_tree_remove_with_parts(struct tmt_tree *tree, struct tmt_place place, struct tmt_error *err)
{
	TMT_LOCKED(&tree->lock);
	struct tmt_node *node = tmt_place_find(tree, place);
	if (!node || node->file || node->record.role != TMT_TENSOR)
		return -ENOENT;
	if (node->child_count > node->record.tensor->part_count)
		return tmt_fail(err, ENOTEMPTY,
				"the tensor's directory holds other files than its parts");
	TMT_TRY(drop_tensor(tree, node, err));
	for (struct tmt_node *part; (part = tmt_node_child_after(node, 0));) {
		part->record.role = TMT_UNSAVED;
		tmt_node_remove(tree, part);
	}
	tmt_node_touch(place.directory, true);
	tmt_node_remove(tree, node);
	return 0;
}
