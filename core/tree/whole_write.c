#include "tree/whole_write.h"

#include "model/layout.h"
#include "tree/revise.h"
#include "tree/tensor_file.h"

#include <fcntl.h>

/* The node of the tensor of this name, whose path may be spelled otherwise, or NULL. */
static struct tmt_node *find_by_name(struct tmt_tree *tree, struct tmt_span name)
{
	TMT_TREE_LOCKED(tree);
	for (struct tmt_node *node = tree->root; (node = tmt_node_walk(tree->root, node));) {
		const struct tmt_record *record = tmt_record_of(node);
		if (record->role == TMT_TENSOR && tmt_span_equal(record->tensor->name, name))
			return node;
	}
	return NULL;
}

static struct tmt_node *find_child(struct tmt_node *directory, const char *name)
{
	TMT_TREE_LOCKED(directory->tree);
	return tmt_node_child(directory, tmt_span_of(name));
}

static int refuse_parts(struct tmt_error *err)
{
	return tmt_fail(err, EISDIR, "a tensor of several parts can be changed only in a mount");
}

static bool would_be_part(struct tmt_place place)
{
	struct tmt_type_spec type;
	TMT_EDIT_LOCKED(place.directory->tree);
	tmt_revise_get_type(place.directory, &type);
	return type.layout.bytes && tmt_layout_allows_part(type.layout, tmt_span_of(place.name));
}

/* A name that a path would not give back is refused, rather than stored as another. */
static int check_component(const char *component, struct tmt_error *err)
{
	if (!*component || strcmp(component, ".") == 0 || strcmp(component, "..") == 0)
		return tmt_fail(err, EINVAL,
				"no part of a new name between slashes can be empty, '.' or '..'");
	return 0;
}

/* Follows a path, and makes its directories, which are stored only with a tensor in them. `*out`
 * is NULL if nothing is at the place. Cuts `path` up. */
static int walk(struct tmt_tree *tree, char *path, struct tmt_place *place, struct tmt_node **out,
		struct tmt_error *err)
{
	for (*out = tree->root;;) {
		*place = (struct tmt_place){ *out, strsep(&path, "/") };
		TMT_TRY(check_component(place->name, err));
		*out = find_child(place->directory, place->name);
		if (*out && !(*out)->kind->is_tensor_node)
			return tmt_fail(err, EINVAL, "the name '%s' is reserved", place->name);
		if (!path)
			break;
		if (*out && (*out)->kind->file)
			return tmt_fail(err, ENOTDIR, "'%s' is a tensor, and not a directory",
					TMT_SHOW(tmt_span_of(place->name)));
		if (*out)
			continue;
		struct tmt_entry entry;
		TMT_TRY(tmt_tree_mkdir(*place, tree->root->permissions, &entry, err));
		*out = entry.node;
		tmt_tree_forget(entry.node, 1);
	}
	return would_be_part(*place) ? refuse_parts(err) : 0;
}

static int open_file(struct tmt_tree *tree, const char *name, int flags, struct tmt_handle **out,
		     struct tmt_error *err)
{
	TMT_AUTOFREE char *path = strdup(name);
	if (!path)
		return tmt_fail_memory(err);
	struct tmt_place place = { 0 };
	struct tmt_node *node = find_by_name(tree, tmt_span_of(name));
	if (!node)
		TMT_TRY(walk(tree, path, &place, &node, err));
	if (node && node->kind->file)
		return tmt_tree_open(node, flags, out, err);
	if (node)
		return tmt_record_of(node)->role == TMT_TENSOR ?
			       refuse_parts(err) :
			       tmt_fail(err, EISDIR, "it is a directory of other tensors");
	struct tmt_entry entry;
	struct tmt_permissions permissions = tree->root->permissions;
	permissions.mode &= DEFFILEMODE;
	TMT_TRY(tmt_tree_create(place, permissions, flags, &entry, out, err));
	tmt_tree_forget(entry.node, 1);
	return 0;
}

int tmt_whole_write_begin(struct tmt_whole_write *write, struct tmt_tree *tree, const char *name,
			  bool appends, struct tmt_error *err)
{
	err->text[0] = '\0';
	int rc = open_file(tree, name, O_RDWR | (appends ? 0 : O_TRUNC), &write->handle, err);
	if (rc < 0)
		return err->text[0] ? rc : tmt_fail(err, -rc, "%s", strerror(-rc));
	struct tmt_node *node = write->handle->node;
	tmt_as_tensor_node(node)->is_being_saved = true;
	TMT_EDIT_LOCKED(tree);
	write->before =
		tmt_record_of(node)->role == TMT_TENSOR ? tmt_record_of(node)->tensor : NULL;
	tmt_revise_get_type(node, &write->type_before);
	return 0;
}

int tmt_whole_write_set_type(struct tmt_whole_write *write, const struct tmt_type_spec *type,
			     struct tmt_error *err)
{
	struct tmt_node *node = write->handle->node;
	if (!(write->wanted_before = tmt_type_spec_clone(type)))
		return tmt_fail_memory(err);
	/* An edit would commit the type without the bytes. */
	TMT_EDIT_LOCKED(node->tree);
	TMT_TREE_LOCKED(node->tree);
	TMT_SWAP(tmt_record_of(node)->wanted, write->wanted_before);
	return 0;
}

int tmt_whole_write_commit(struct tmt_whole_write *write, struct tmt_error *err)
{
	struct tmt_node *node = write->handle->node;
	const struct tmt_type_spec type = *tmt_record_of(node)->wanted;
	TMT_HELD_FILE(held);
	TMT_TRY(tmt_tensor_file_hold(node, &held, err));
	return tmt_tensor_file_commit_as(&held, &type, false, err);
}

void tmt_whole_write_end(struct tmt_whole_write *write)
{
	if (write->handle)
		tmt_handle_abandon(TMT_TAKE(write->handle));
	free(TMT_TAKE(write->wanted_before));
}
