/* Renaming. As in place.c, the tree changes first, and is put back if the commit fails. */
#include "tree/place.h"
#include "tree/revise.h"
#include "tree/tensor_file.h"
#include "tree/views/attributes.h"
#include "tree/views/npy.h"

#include <stdio.h>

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
	/* Gets the nodes whose mtime the rename changes, each with a reference. */
	struct tmt_buffer *touched;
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
		return tmt_place_check(tree, move->to, false, err);
	return move->exchanges || target == node ? 0 :
						   tmt_place_check_removable(target, !node->file);
}

/* Libraries write a temporary file and rename it over the real one, and know nothing of types. */
static int inherit_typing(struct tmt_tree *tree, struct tmt_node *node, const struct tmt_node *from,
			  struct tmt_error *err)
{
	struct tmt_type_spec own, inherited;
	tmt_plan_typing(node, &own);
	if (!node->file || node->is_typed || !tmt_type_spec_is_plain(&own))
		return 0;
	tmt_type_spec_of(from->record.tensor, &inherited);
	if (from->record.wanted)
		inherited = *from->record.wanted;
	if (tmt_type_spec_is_plain(&inherited))
		return 0;
	inherited.has_shape |= from->record.role != TMT_PART && !from->record.wanted;
	/* A layout's parameters are among the attributes. */
	bool needs_attributes = !tmt_span_equal(inherited.layout, TMT_DENSE) &&
				tmt_cbor_count(node->record.tensor->attributes) == 0;
	struct tmt_revision revision = {
		.type = &inherited,
		.replaces = from->record.tensor,
		/* Bytes that the container gave as u8 may well be meant so. */
		.only_if_it_fits = !node->was_changed,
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

static void touch_moved(struct tmt_node *node, struct tmt_buffer *touched)
{
	/* With one reference, it is known only to its directory. */
	if (node->file && tmt_node_touch_moved(node) && node->references > 1) {
		tmt_buffer_add(touched, &node, sizeof(struct tmt_node *));
		node->references += !touched->failed;
	}
	if (!node->file)
		TMT_FOR_CHILDREN(child, node)
			touch_moved(child, touched);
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
	if (target && move->exchanges)
		touch_moved(target, move->touched);
	touch_moved(node, move->touched);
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

static int rename_committed(struct tmt_tree *tree, struct tmt_place from, struct tmt_place to,
			    unsigned flags, struct tmt_buffer *touched, struct tmt_error *err)
{
	TMT_LOCKED(&tree->lock);
	TMT_TRY(tmt_place_check_editable(tree, from.directory, err));
	struct renaming move = { tmt_place_find(tree, from), tmt_place_find(tree, to), to,
				 flags & RENAME_EXCHANGE, touched };
	TMT_TRY(check_renaming(tree, &move, flags, err));
	return move.node == move.target ? 0 : carry_out(tree, &move, err);
}

int tmt_tree_rename(struct tmt_tree *tree, struct tmt_place from, struct tmt_place to,
		    unsigned flags, struct tmt_error *err)
{
	TMT_TRY(tmt_tree_check_writable(tree, err));
	if (flags & ~(unsigned)(RENAME_NOREPLACE | RENAME_EXCHANGE))
		return -EINVAL;
	if (from.directory->shown || to.directory->shown)
		return tmt_npy_rename(tree, from, to, flags, err);
	TMT_TRY(commit_file_at(tree, from, err));
	if (flags & RENAME_EXCHANGE)
		TMT_TRY(commit_file_at(tree, to, err));

	TMT_BUFFER(touched);
	TMT_TRY(rename_committed(tree, from, to, flags, &touched, err));
	for (size_t i = 0; i < TMT_ITEM_COUNT(&touched, struct tmt_node *); i++) {
		struct tmt_node *node = TMT_ITEMS(&touched, struct tmt_node *)[i];
		tmt_tree_tell_of_status(tree, node);
		tmt_tree_forget(tree, node, 1);
	}
	return 0;
}
