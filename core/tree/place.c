#include "tree/place.h"

#include "tree/handle.h"
#include "tree/tensor_node.h"

#include <stdio.h>

static struct tmt_node *node_at(struct tmt_place place)
{
	return tmt_node_child(place.directory, tmt_span_of(place.name));
}

int tmt_place_check_name(struct tmt_place place, struct tmt_error *err)
{
	struct tmt_span name = tmt_span_of(place.name);
	if (!tmt_node_is_attached(place.directory))
		return -ENOENT;
	if (node_at(place))
		return -EEXIST;
	if (name.len > NAME_MAX || tmt_node_depth(place.directory) >= TMT_MAX_DEPTH)
		return -ENAMETOOLONG;
	TMT_TRY(tmt_store_check_name(place.directory->tree->editor.store, name, err));
	if (!tmt_paths_is_clean(name))
		return tmt_fail(err, EINVAL, "the name '%s' has a control character",
				TMT_SHOW(name));
	return 0;
}

int tmt_place_add(struct tmt_edit *edit, struct tmt_place place, const struct tmt_node_kind *kind,
		  struct tmt_permissions permissions, struct tmt_node **out, struct tmt_error *err)
{
	TMT_TRY(tmt_edit_add(edit, kind, out, err));
	permissions.mode &= ALLPERMS;
	if (place.directory->permissions.mode & S_ISGID) {
		permissions.gid = place.directory->permissions.gid;
		permissions.mode |= kind->directory ? S_ISGID : 0;
	}
	(*out)->permissions = permissions;
	if (kind->is_tensor_node)
		tmt_as_tensor_node(*out)->is_side_file =
			tmt_as_tensor_node(place.directory)->is_side_file;
	return tmt_edit_move(edit, *out, place.directory, tmt_span_of(place.name), TMT_NO_SPAN, 0,
			     err);
}

int tmt_place_commit_new(struct tmt_edit *edit, struct tmt_node *node, struct tmt_error *err)
{
	TMT_TRY(tmt_edit_commit(edit, err));
	TMT_TREE_LOCKED(edit->tree);
	node->references++;
	return 0;
}

int tmt_place_open_new(struct tmt_node *node, int flags, struct tmt_handle **handle,
		       struct tmt_error *err)
{
	int rc = tmt_handle_open(node, flags, true, handle, err);
	if (rc == 0)
		return 0;
	TMT_EDIT_LOCKED(node->tree);
	TMT_TREE_LOCKED(node->tree);
	bool is_left = node->entry.parent &&
		       (!node->kind->is_tensor_node || tmt_record_of(node)->role == TMT_UNSAVED);
	if (is_left)
		tmt_node_detach(node);
	tmt_node_unref(node, 1 + is_left);
	return rc;
}

static int check_removable(const struct tmt_node *node, bool as_directory)
{
	if (node->cookie == 0)
		return -EPERM;
	if (node->kind->file)
		return as_directory ? -ENOTDIR : 0;
	return !as_directory ? -EISDIR : tmt_node_child_count(node) > 0 ? -ENOTEMPTY : 0;
}

int tmt_place_remove(struct tmt_edit *edit, struct tmt_place place, bool is_directory,
		     struct tmt_node **out, struct tmt_error *err)
{
	if (!(*out = node_at(place)))
		return -ENOENT;
	TMT_TRY(check_removable(*out, is_directory));
	return tmt_edit_remove(edit, *out, err);
}

static bool is_within(const struct tmt_node *node, const struct tmt_node *directory)
{
	while (node && node != directory)
		node = tmt_node_parent(node);
	return node;
}

static int check_renaming(const struct tmt_node *node, const struct tmt_node *target,
			  const struct tmt_node *directory, unsigned flags)
{
	bool exchanges = flags & RENAME_EXCHANGE;
	if (!node || (exchanges && !target))
		return -ENOENT;
	if (node->cookie == 0 || (target && target->cookie == 0))
		return -EPERM;
	if (target && flags & RENAME_NOREPLACE)
		return -EEXIST;
	if (is_within(directory, node) || (exchanges && is_within(tmt_node_parent(node), target)))
		return -EINVAL;
	return !target || exchanges || target == node ?
		       0 :
		       check_removable(target, node->kind->directory);
}

/* Stages that `node` takes the name of `other`, and its place in the listing. */
static int take_place_of(struct tmt_edit *edit, struct tmt_node *node, struct tmt_node *other,
			 struct tmt_error *err)
{
	return tmt_edit_move(edit, node, tmt_node_parent(other), tmt_span_of(other->entry.name),
			     other->entry.unescaped, other->cookie, err);
}

int tmt_place_rename(struct tmt_edit *edit, struct tmt_place from, struct tmt_place to,
		     unsigned flags, struct tmt_renaming *out, struct tmt_error *err)
{
	struct tmt_node *node = node_at(from), *target = node_at(to);
	TMT_TRY(check_renaming(node, target, to.directory, flags));
	*out = (struct tmt_renaming){ node == target ? NULL : node, target };
	if (node == target)
		return 0;
	/* Within a directory it keeps its cookie, so that a program which renames entries as it
	 * lists them meets each just once. */
	if (!target)
		return tmt_edit_move(edit, node, to.directory, tmt_span_of(to.name), TMT_NO_SPAN,
				     to.directory == from.directory ? node->cookie : 0, err);
	TMT_TRY(take_place_of(edit, node, target, err));
	return flags & RENAME_EXCHANGE ? take_place_of(edit, target, node, err) :
					 tmt_edit_remove(edit, target, err);
}
