/* What making, linking, removing and renaming entries among the tensors does to the model. */
#include "tree/tensor_directory.h"

#include "model/side_file.h"
#include "tree/place.h"
#include "tree/remount.h"
#include "tree/revise.h"
#include "tree/tensor_file.h"
#include "tree/views/views.h"

#include <stdio.h>

/* With `is_new_tensor`, the container must not have the name under another path either. */
static int check_name(struct tmt_place place, bool is_new_tensor, struct tmt_error *err)
{
	struct tmt_tree *tree = place.directory->tree;
	TMT_BUFFER(key);
	TMT_TRY(tmt_place_check_name(place, err));
	tmt_staged_add_key(&key, place.directory, tmt_span_of(place.name));
	TMT_TRY(tmt_buffer_check(&key, err));
	TMT_TRY(tmt_store_check_name(tree->editor.store, tmt_buffer_span(&key), err));
	if (is_new_tensor && tmt_container_has(tree->container, tmt_buffer_span(&key)))
		return tmt_fail(err, EEXIST, "the name '%s' belongs to a tensor under another path",
				TMT_SHOW(tmt_buffer_span(&key)));
	if (tmt_as_tensor_node(place.directory)->is_side_file)
		return tmt_side_file_check_path(tmt_span_of(place.name), err);
	return tmt_remount_check_path(place, err);
}

int tmt_tensor_directory_check_new(struct tmt_place place, struct tmt_error *err)
{
	return check_name(place, true, err);
}

static int add_empty_file(struct tmt_place place, struct tmt_permissions permissions,
			  struct tmt_node **out, struct tmt_error *err)
{
	TMT_EDIT(edit, place.directory->tree);
	struct tmt_part part = tmt_part_empty(edit.tree->container->source);
	TMT_TRY(check_name(place, true, err));
	TMT_TRY(tmt_place_add(&edit, place, &tmt_tensor_file_kind, permissions, out, err));
	struct tmt_tensor *empty = tmt_tensor_of_part(&part, NULL);
	if (!(tmt_record_of(*out)->tensor = empty))
		return tmt_fail_memory(err);
	if (tmt_as_tensor_node(*out)->is_side_file)
		empty->attributes = tmt_side_file_attributes;
	return tmt_place_commit_new(&edit, *out, err);
}

static int create_file(struct tmt_place place, struct tmt_permissions permissions, int flags,
		       struct tmt_node **out, struct tmt_handle **handle, struct tmt_error *err)
{
	TMT_TRY(add_empty_file(place, permissions, out, err));
	return tmt_place_open_new(*out, flags, handle, err);
}

static int make_directory(struct tmt_place place, struct tmt_permissions permissions,
			  struct tmt_node **out, struct tmt_error *err)
{
	TMT_EDIT(edit, place.directory->tree);
	TMT_TRY(tmt_remount_check_directories(edit.tree, 0, err));
	TMT_TRY(check_name(place, false, err));
	TMT_TRY(tmt_place_add(&edit, place, place.directory->kind, permissions, out, err));
	return tmt_place_commit_new(&edit, *out, err);
}

static void copy_status(struct tmt_node *copy, const struct tmt_node *node)
{
	TMT_TREE_LOCKED(node->tree);
	copy->permissions = node->permissions;
	tmt_as_tensor_node(copy)->was_changed = tmt_as_tensor_node(node)->was_changed;
	tmt_as_tensor_node(copy)->is_typed = tmt_as_tensor_node(node)->is_typed;
}

static int link_file(struct tmt_node *node, struct tmt_place place, struct tmt_node **out,
		     struct tmt_error *err)
{
	if (node->kind != &tmt_tensor_file_kind)
		return -EPERM;
	if (tmt_as_tensor_node(node)->is_side_file)
		return -EXDEV;
	TMT_HELD_FILE(held);
	TMT_TRY(tmt_tensor_file_hold(node, &held, err));
	TMT_TRY(tmt_tensor_file_commit(&held, false, err));
	TMT_TRY(tmt_tensor_file_end_fill(&held, err));

	TMT_EDIT(edit, node->tree);
	struct tmt_record record = *tmt_record_of(node);
	if (record.role == TMT_UNSAVED)
		return -ENOENT;
	if (tmt_content_is_dirty(held.content))
		return tmt_fail(err, EBUSY, "it is being saved through .as/npy");
	TMT_TRY(check_name(place, true, err));
	TMT_TRY(tmt_place_add(&edit, place, node->kind, node->permissions, out, err));
	copy_status(*out, node);

	/* Two tensors may have the same range, but not ranges that overlap, so neither may grow. */
	struct tmt_tensor tensor = *record.tensor;
	struct tmt_part part = tensor.parts[0];
	tmt_content_share(held.content);
	bool could_grow = part.can_grow || part.reserved;
	part.can_grow = false;
	part.reserved = 0;
	tensor.parts = &part;
	record.tensor = &tensor;
	if (could_grow)
		TMT_TRY(tmt_edit_set_record(&edit, node, record, err));
	tmt_revise_moved(&tensor);
	record.role = TMT_TENSOR;
	TMT_TRY(tmt_edit_set_record(&edit, *out, record, err));
	TMT_TRY(tmt_revise_directory(&edit, place.directory, err));
	return tmt_place_commit_new(&edit, *out, err);
}

static int remove_entry(struct tmt_place place, bool is_directory, struct tmt_error *err)
{
	TMT_EDIT(edit, place.directory->tree);
	struct tmt_node *node;
	TMT_TRY(tmt_place_remove(&edit, place, is_directory, &node, err));
	TMT_TRY(tmt_revise_directory(&edit, place.directory, err));
	return tmt_edit_commit(&edit, err);
}

/* Libraries write a temporary file and rename it over the real one, and know nothing of types. */
static int inherit_type(struct tmt_edit *edit, struct tmt_node *node, const struct tmt_record *from,
			struct tmt_error *err)
{
	const struct tmt_tensor_node *file = tmt_as_tensor_node(node);
	struct tmt_type_spec own, inherited;
	tmt_revise_get_type(node, &own);
	if (node->kind->directory || file->is_typed || !tmt_type_spec_is_plain(&own))
		return 0;
	tmt_type_spec_of(from->tensor, &inherited);
	if (from->wanted)
		inherited = *from->wanted;
	if (tmt_type_spec_is_plain(&inherited))
		return 0;
	inherited.has_shape |= from->role != TMT_PART && !from->wanted;
	/* A layout's parameters are among the attributes. */
	bool needs_attributes = !tmt_span_equal(inherited.layout, TMT_DENSE) &&
				tmt_cbor_count(file->record.tensor->attributes) == 0;
	struct tmt_revision revision = {
		.type = &inherited,
		.replaces = from->tensor,
		/* Bytes that the container gave as u8 may well be meant so. */
		.only_if_it_fits = !file->was_changed,
		.attributes = needs_attributes ? &from->tensor->attributes : NULL,
	};
	return tmt_revise(edit, node, &revision, err);
}

static struct tmt_node *take_reference(struct tmt_place place)
{
	TMT_TREE_LOCKED(place.directory->tree);
	struct tmt_node *node = tmt_node_child(place.directory, tmt_span_of(place.name));
	if (node)
		node->references++;
	return node;
}

/* What is renamed over a tensor must be in the container by then, or a crash would lose both. */
static int commit_file_at(struct tmt_place place, struct tmt_error *err)
{
	struct tmt_node *node = take_reference(place);
	if (!node)
		return -ENOENT;
	TMT_HELD_FILE(held);
	int rc = tmt_tensor_file_hold(node, &held, err);
	tmt_tree_forget(node, 1);
	return rc < 0 ? rc : tmt_tensor_file_commit(&held, false, err);
}

static int rename_entry(struct tmt_place from, struct tmt_place to, unsigned flags,
			struct tmt_error *err)
{
	TMT_TRY(commit_file_at(from, err));
	if (flags & RENAME_EXCHANGE)
		TMT_TRY(commit_file_at(to, err));
	TMT_EDIT(edit, from.directory->tree);
	struct tmt_renaming renaming;
	TMT_TRY(tmt_place_rename(&edit, from, to, flags, &renaming, err));
	if (!renaming.node)
		return 0;
	if (!renaming.target)
		TMT_TRY(check_name(to, false, err));
	struct tmt_node *exchanged = flags & RENAME_EXCHANGE ? renaming.target : NULL;
	TMT_TRY(tmt_revise_names(&edit, renaming.node, err));
	if (exchanged)
		TMT_TRY(tmt_revise_names(&edit, exchanged, err));
	else if (renaming.target)
		TMT_TRY(inherit_type(&edit, renaming.node, tmt_record_of(renaming.target), err));
	TMT_TRY(tmt_revise_directory(&edit, from.directory, err));
	TMT_TRY(tmt_revise_directory(&edit, to.directory, err));
	return tmt_edit_commit(&edit, err);
}

static void free_directory(struct tmt_node *node)
{
	tmt_record_free(tmt_record_of(node));
}

const struct tmt_directory_ops tmt_tensor_directory_ops = {
	.provide = tmt_as_provide,
	.create = create_file,
	.mkdir = make_directory,
	.link = link_file,
	.remove = remove_entry,
	.rename = rename_entry,
};

const struct tmt_node_kind tmt_tensor_directory_kind = {
	.size = sizeof(struct tmt_tensor_node),
	.directory = &tmt_tensor_directory_ops,
	.is_tensor_node = true,

	.free = free_directory,
};
