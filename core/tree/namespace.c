/* Making, removing and renaming. Each first changes the tree, then plans and commits what follows
 * for the container, and puts the tree back if that fails. */
#include "tree/attribute_file.h"
#include "tree/naming.h"
#include "tree/plan.h"
#include "tree/tensor_file.h"

#include <stdio.h>

static int check_editable(const struct tmt_tree *tree, const struct tmt_node *directory)
{
	if (!tmt_tree_is_writable(tree))
		return -EROFS;
	if (directory->file)
		return -ENOTDIR;
	if (directory->area == TMT_AREA_META)
		return -EPERM;
	return tmt_node_is_attached(tree, directory) ? 0 : -ENOENT;
}

/* Whether the container can hold the name, with `free_too` as that of a new tensor. */
static int check_name(const struct tmt_tree *tree, struct tmt_place place, bool free_too,
		      struct tmt_error *err)
{
	struct tmt_span name = tmt_span_of(place.name);
	TMT_TRY(check_editable(tree, place.directory));
	if (name.len > NAME_MAX || tmt_node_depth(place.directory) >= TMT_MAX_DEPTH)
		return -ENAMETOOLONG;
	if (tmt_naming_is_reserved(tree, place.directory, name))
		return tmt_fail(err, EPERM, "the name '%s' is reserved", place.name);
	if (place.directory->area == TMT_AREA_ATTRIBUTES)
		return tmt_store_check_name(tree->editor.store, name, err);

	TMT_BUFFER(key);
	tmt_node_add_key(&key, tree, place.directory, name);
	TMT_TRY(tmt_buffer_check(&key, err));
	TMT_TRY(tmt_store_check_name(tree->editor.store, tmt_buffer_span(&key), err));
	if (free_too && tmt_store_has(tree->editor.store, tmt_buffer_span(&key)))
		return tmt_fail(err, EEXIST, "the name '%s' belongs to a tensor under another path",
				TMT_SHOW(tmt_buffer_span(&key)));
	return 0;
}

static struct tmt_node *node_at(const struct tmt_tree *tree, struct tmt_place place)
{
	return place.directory->file ?
		       NULL :
		       tmt_node_child(tree, place.directory, tmt_span_of(place.name));
}

static int add_node(struct tmt_tree *tree, struct tmt_place place, const struct tmt_file_ops *file,
		    struct tmt_identity identity, struct tmt_node **out, struct tmt_error *err)
{
	if (node_at(tree, place))
		return -EEXIST;
	TMT_TRY(check_name(tree, place, file != NULL, err));
	struct tmt_node *node =
		tmt_node_add(tree, place.directory, file, tmt_span_of(place.name), TMT_NO_SPAN);
	if (!node)
		return tmt_fail_memory(err);
	node->identity = identity;
	node->identity.mode &= 07777;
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
	node->record = (struct tmt_record){ .tensor = tmt_tensor_clone(&tensor), .is_owned = true };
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
	struct tmt_node *node;
	TMT_LOCKED(&tree->lock);
	if (directory->area != TMT_AREA_TENSORS)
		return -EPERM;
	TMT_TRY(add_node(tree, (struct tmt_place){ directory, name }, NULL, identity, &node, err));
	node->references++;
	tmt_node_describe(tree, node, out);
	return 0;
}

int tmt_tree_link(struct tmt_tree *tree, struct tmt_node *node, struct tmt_node *directory,
		  const char *name, struct tmt_entry *out, struct tmt_error *err)
{
	if (!tmt_tree_is_writable(tree))
		return -EROFS;
	if (node->file != &tmt_tensor_file_ops || directory->area != TMT_AREA_TENSORS)
		return -EPERM;
	TMT_HELD_FILE(held);
	TMT_TRY(tmt_tensor_file_hold(tree, node, &held, err));
	TMT_TRY(tmt_tensor_file_commit(&held, false, err));

	TMT_LOCKED(&tree->lock);
	if (node->record.role == TMT_UNSAVED)
		return -ENOENT;
	/* Two tensors may have the same range, but not ranges that overlap. */
	tmt_content_share(held.content);
	node->record.tensor->parts[0].can_grow = false;

	struct tmt_node *copy;
	TMT_TRY(add_node(tree, (struct tmt_place){ directory, name }, node->file, node->identity,
			 &copy, err));
	TMT_TRY(give_record(tree, copy, *node->record.tensor, err));
	copy->mtime = node->mtime;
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

static int check_removable(const struct tmt_node *node, bool as_directory)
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
	TMT_LOCKED(&tree->lock);
	TMT_TRY(check_editable(tree, directory));
	struct tmt_node *node = node_at(tree, (struct tmt_place){ directory, name });
	if (!node)
		return -ENOENT;
	TMT_TRY(check_removable(node, is_directory));
	TMT_TRY(node->area == TMT_AREA_ATTRIBUTES ? tmt_attribute_file_drop(tree, node, err) :
						    drop_tensor(tree, node, err));
	tmt_node_touch(directory, true);
	tmt_node_remove(tree, node);
	return 0;
}

/* Where a node is, or was. */
struct seat {
	struct tmt_node *directory;
	uint64_t cookie;
	struct tmt_node_name name;
};

static void leave_seat(struct tmt_tree *tree, struct tmt_node *node, struct seat *old)
{
	*old = (struct seat){ node->parent, node->cookie, { node->name, node->unescaped } };
	tmt_node_detach(tree, node);
}

static void take_seat(struct tmt_tree *tree, struct tmt_node *node, struct seat seat)
{
	tmt_node_rename(node, seat.name);
	tmt_node_attach(tree, seat.directory, node, seat.cookie);
}

static bool is_within(const struct tmt_node *node, const struct tmt_node *directory)
{
	while (node && node != directory)
		node = node->parent;
	return node;
}

struct renaming {
	struct tmt_node *node;
	struct tmt_node *target; /* NULL if the name is free */
	struct tmt_place to;
	bool exchanges;
};

static int check_renaming(struct tmt_tree *tree, const struct renaming *move, unsigned flags,
			  struct tmt_error *err)
{
	const struct tmt_node *node = move->node, *target = move->target;
	if (!node || (move->exchanges && !target))
		return -ENOENT;
	if (node->cookie == 0 || (target && target->cookie == 0))
		return -EPERM;
	if (node->area != move->to.directory->area)
		return move->to.directory->area == TMT_AREA_META ? -EPERM : -EXDEV;
	if (target && flags & RENAME_NOREPLACE)
		return -EEXIST;
	if (is_within(move->to.directory, node) ||
	    (move->exchanges &&
	     (is_within(node->parent, target) || node->area != TMT_AREA_TENSORS)))
		return -EINVAL;
	if (!target)
		return check_name(tree, move->to, false, err);
	return move->exchanges || target == node ? 0 : check_removable(target, !node->file);
}

/* Libraries write a temporary file and rename it over the real one, and know nothing of types. */
static int inherit_typing(struct tmt_tree *tree, struct tmt_node *node, const struct tmt_node *from,
			  struct tmt_error *err)
{
	struct tmt_typing own, inherited;
	tmt_plan_typing(node, &own);
	if (!node->file || node->is_typed || !tmt_typing_is_plain(&own))
		return 0;
	tmt_typing_of(from->record.tensor, &inherited);
	inherited.has_shape |= from->record.role != TMT_PART;
	/* A layout's parameters are among the attributes. */
	bool needs_attributes = !tmt_span_equal(inherited.layout, TMT_DENSE) &&
				tmt_cbor_count(node->record.tensor->attributes) == 0;
	struct tmt_revision revision = {
		.typing = &inherited,
		.replaces = from->record.tensor,
		.attributes = needs_attributes ? &from->record.tensor->attributes : NULL,
	};
	return tmt_plan_revise(tree, node, &revision, err);
}

static int plan_renaming(struct tmt_tree *tree, const struct renaming *move,
			 struct tmt_node *old_directory, struct tmt_error *err)
{
	TMT_TRY(tmt_plan_move(tree, move->node, err));
	if (move->exchanges) {
		TMT_TRY(tmt_plan_move(tree, move->target, err));
	} else if (move->target) {
		TMT_TRY(tmt_plan_drop(tree, move->target, err));
		TMT_TRY(inherit_typing(tree, move->node, move->target, err));
	}
	TMT_TRY(tmt_plan_regroup(tree, old_directory, err));
	return tmt_plan_regroup(tree, move->to.directory, err);
}

/* A name that replaces another keeps that one's place in the listing, and one that stays in its
 * directory keeps its own, so that a program which renames as it lists meets each just once. */
static int find_seat(const struct renaming *move, struct seat *seat, struct tmt_error *err)
{
	struct tmt_node *directory = move->to.directory;
	*seat = (struct seat){
		.directory = directory,
		.cookie = move->target			  ? move->target->cookie :
			  directory == move->node->parent ? move->node->cookie :
							    tmt_node_new_cookie(directory),
	};
	if (seat->cookie)
		seat->name =
			tmt_node_name_new(tmt_span_of(move->to.name),
					  move->target ? move->target->unescaped : TMT_NO_SPAN);
	return seat->name.name ? 0 : tmt_fail_memory(err);
}

static int carry_out(struct tmt_tree *tree, const struct renaming *move, struct tmt_error *err)
{
	struct tmt_node *node = move->node, *target = move->target;
	struct seat seat, old, target_seat = { 0 };
	TMT_TRY(find_seat(move, &seat, err));
	int rc = 0;
	if (node->area == TMT_AREA_ATTRIBUTES)
		rc = tmt_attribute_file_move(
			tree, node,
			target ? tmt_node_component(target) : tmt_span_of(move->to.name), err);

	leave_seat(tree, node, &old);
	if (target)
		leave_seat(tree, target, &target_seat);
	take_seat(tree, node, seat);
	if (target && move->exchanges)
		take_seat(tree, target, old);
	if (node->area == TMT_AREA_TENSORS)
		rc = tmt_plan_finish(tree, plan_renaming(tree, move, old.directory, err), err);

	if (rc < 0) {
		tmt_node_detach(tree, node);
		if (target && move->exchanges)
			tmt_node_detach(tree, target);
		take_seat(tree, node, old);
		if (target)
			take_seat(tree, target, target_seat);
		free(seat.name.name);
		return rc;
	}
	free(move->exchanges ? target_seat.name.name : old.name.name);
	if (target && !move->exchanges)
		tmt_node_unref(tree, target, 1);
	tmt_node_touch(node, false);
	tmt_node_touch(old.directory, true);
	tmt_node_touch(seat.directory, true);
	return 0;
}

/* What is renamed over a tensor must be in the container by then, or a crash would lose both. */
static int commit_file_at(struct tmt_tree *tree, struct tmt_place place, struct tmt_error *err)
{
	struct tmt_entry entry;
	TMT_TRY(tmt_tree_lookup(tree, place.directory, place.name, &entry));
	struct tmt_held_file held = { 0 };
	int rc = tmt_tensor_file_hold(tree, entry.node, &held, err);
	if (rc == 0)
		rc = tmt_tensor_file_commit(&held, false, err);
	tmt_tensor_file_let_go(&held);
	tmt_tree_forget(tree, entry.node, 1);
	return rc;
}

int tmt_tree_rename(struct tmt_tree *tree, struct tmt_place from, struct tmt_place to,
		    unsigned flags, struct tmt_error *err)
{
	if (!tmt_tree_is_writable(tree))
		return -EROFS;
	if (flags & ~(unsigned)(RENAME_NOREPLACE | RENAME_EXCHANGE))
		return -EINVAL;
	TMT_TRY(commit_file_at(tree, from, err));
	if (flags & RENAME_EXCHANGE)
		TMT_TRY(commit_file_at(tree, to, err));

	TMT_LOCKED(&tree->lock);
	TMT_TRY(check_editable(tree, from.directory));
	struct renaming move = { node_at(tree, from), node_at(tree, to), to,
				 flags & RENAME_EXCHANGE };
	TMT_TRY(check_renaming(tree, &move, flags, err));
	return move.node == move.target ? 0 : carry_out(tree, &move, err);
}
