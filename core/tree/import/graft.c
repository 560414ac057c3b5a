/* The new nodes are joined to each other at once, where no path leads to them yet. The edit stages
 * their records, and the move of only the topmost. */
#include "tree/import/graft.h"

#include "model/attributes.h"
#include "tree/place.h"
#include "tree/remount.h"
#include "tree/tensor_node.h"
#include "tree/views/attributes.h"

/* The paths that the next mount would give the tensors. */
struct layout {
	struct tmt_dirent root;
	struct tmt_table table;
	struct tmt_buffer placements;
};

struct layout_entry {
	struct tmt_dirent entry;
	struct tmt_node *node;
};

static void layout_free(struct layout *layout)
{
	TMT_FOR_ITEMS(struct tmt_placement, placement, &layout->placements) {
		free(placement->entry->name);
		free(placement->entry);
	}
	tmt_buffer_free(&layout->placements);
	tmt_table_free(&layout->table);
}

static struct tmt_node **node_of(const struct tmt_dirent *entry)
{
	return &((struct layout_entry *)entry)->node;
}

static struct tmt_permissions permissions_of(const struct tmt_node *node,
					     struct tmt_permissions owner)
{
	owner.mode &= DEFFILEMODE;
	if (node->kind->directory)
		owner.mode |= (owner.mode & (S_IRUSR | S_IRGRP | S_IROTH)) >> 2 | S_IRWXU;
	return owner;
}

static int add_below(struct tmt_node *directory, const struct tmt_dirent *entry,
		     struct tmt_error *err)
{
	TMT_TREE_LOCKED(directory->tree);
	uint64_t cookie = tmt_node_new_cookie(directory);
	struct tmt_node *node =
		tmt_node_new(directory->tree, entry->is_directory ? &tmt_tensor_directory_kind :
								    &tmt_tensor_file_kind);
	if (node && (!cookie || !tmt_dirent_set_name(&node->entry, tmt_span_of(entry->name),
						     entry->unescaped)))
		tmt_node_unref(TMT_TAKE(node), 1);
	if (!node)
		return tmt_fail_memory(err);
	tmt_node_attach(directory, node, cookie);
	tmt_node_touch(node, true);
	node->atime = node->mtime;
	tmt_as_tensor_node(node)->position = TMT_MAX_TENSORS + node->inode;
	*node_of(entry) = node;
	return 0;
}

static int stage_record(struct tmt_edit *edit, const struct tmt_placement *placement,
			struct tmt_error *err)
{
	struct tmt_node *node = *node_of(placement->entry);
	if (placement->tensor)
		return tmt_edit_set_record(
			edit, node, (struct tmt_record){ placement->tensor, .role = TMT_TENSOR },
			err);
	if (!placement->part)
		return 0;
	struct tmt_tensor *part = tmt_tensor_of_part(
		placement->part, tmt_staged_record(tmt_node_parent(node))->tensor);
	int rc = part ? tmt_edit_set_record(edit, node,
					    (struct tmt_record){ part, .role = TMT_PART }, err) :
			tmt_fail_memory(err);
	tmt_tensor_unref(part);
	return rc;
}

static int stage_top(struct tmt_edit *edit, const struct tmt_dirent *entry, struct tmt_error *err)
{
	struct tmt_node *root = edit->tree->root;
	struct tmt_node *old = tmt_node_child(root, tmt_span_of(entry->name));
	TMT_TRY(tmt_remount_check_path((struct tmt_place){ root, entry->name }, err));
	if (old && old->kind != &tmt_tensor_directory_kind)
		return tmt_fail(err, ENOTDIR, "'%s' is a tensor, and cannot become its directory",
				entry->name);
	if (old)
		TMT_FOR_SUBTREE(node, old)
			TMT_TRY(tmt_edit_remove(edit, node, err));
	TMT_TRY(tmt_edit_add(edit, &tmt_tensor_directory_kind, node_of(entry), err));
	TMT_TREE_LOCKED(edit->tree);
	(*node_of(entry))->references++;
	return 0;
}

static int stage_nodes(struct tmt_edit *edit, const struct layout *layout,
		       struct tmt_permissions owner, struct tmt_error *err)
{
	TMT_FOR_ITEMS(struct tmt_placement, placement, &layout->placements) {
		const struct tmt_dirent *entry = placement->entry;
		bool is_top = entry->parent == &layout->root;
		TMT_TRY(is_top ? stage_top(edit, entry, err) :
				 add_below(*node_of(entry->parent), entry, err));
		struct tmt_node *node = *node_of(entry);
		node->entry.separator = entry->separator;
		node->permissions = permissions_of(node, owner);
		if (is_top)
			TMT_TRY(tmt_edit_move(edit, node, edit->tree->root,
					      tmt_span_of(entry->name), entry->unescaped, 0, err));
		TMT_TRY(stage_record(edit, placement, err));
	}
	return 0;
}

static int stage_attributes(struct tmt_edit *edit, struct tmt_span set, const char *prefix,
			    struct tmt_error *err)
{
	struct tmt_span old;
	TMT_TRY(tmt_live_attributes_map(&edit->tree->model.attributes, &old, err));
	TMT_CBOR_MAP(kept);
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(old);
	for (struct tmt_span key, value; tmt_attributes_next(&cursor, &key, &value);)
		if (!tmt_span_starts(key, prefix))
			tmt_buffer_add_span(tmt_cbor_map_key(&kept, key), value);
	if (kept.count == tmt_cbor_count(old) && tmt_cbor_count(set) == 0)
		return 0;
	cursor = tmt_cbor_enter(set);
	for (struct tmt_span key, value; tmt_attributes_next(&cursor, &key, &value);)
		tmt_buffer_add_span(tmt_cbor_map_key(&kept, key), value);
	TMT_BUFFER(map);
	tmt_attributes_finish(&kept, &map);
	TMT_TRY(tmt_buffer_check(&map, err));
	return tmt_transaction_set_attributes(&edit->transaction, tmt_buffer_span(&map), err);
}

static int commit_graft(struct tmt_tree *tree, const struct layout *layout,
			const struct tmt_model *model, const char *prefix,
			struct tmt_permissions owner, struct tmt_error *err)
{
	TMT_EDIT(edit, tree);
	TMT_TRY(stage_nodes(&edit, layout, owner, err));
	TMT_TRY(tmt_remount_check_directories(tree, tmt_model_count(model), err));
	TMT_TRY(stage_attributes(&edit, model->attributes, prefix, err));
	TMT_TRY(tmt_edit_commit(&edit, err));
	tmt_attributes_reload(tree, prefix);
	return 0;
}

static void remove_all_below(struct tmt_node *directory)
{
	TMT_FOR_CHILDREN(child, directory)
		remove_all_below(child);
	tmt_node_remove_children(directory, NULL);
}

static void drop_nodes(struct tmt_node *top)
{
	TMT_EDIT_LOCKED(top->tree);
	TMT_TREE_LOCKED(top->tree);
	remove_all_below(top);
}

int tmt_graft(struct tmt_tree *tree, struct tmt_model *model, struct tmt_span directory,
	      struct tmt_permissions owner, struct tmt_error *err)
{
	TMT_CLEANUP(layout_free)
	struct layout layout = { .root = { .is_directory = true,
					   .separator =
						   tree->container->options.tree ? '.' : '/' } };
	TMT_BUFFER(prefix);
	tmt_buffer_printf(&prefix, "%.*s/", (int)directory.len, directory.bytes);
	if (prefix.failed || !tmt_table_init(&layout.table))
		return tmt_fail_memory(err);
	if (layout.root.separator == '.' && tmt_span_has(directory, '.'))
		return tmt_fail(err, EINVAL,
				"under -o tree a dot makes a directory, so none can be called '%s'",
				TMT_SHOW(directory));
	TMT_TRY(tmt_paths_lay_out(&layout.table, &layout.root, model, sizeof(struct layout_entry),
				  tree->container->source->name, &layout.placements, err));
	/* A name with nothing but separators would lie beside the directory. */
	const struct tmt_dirent *top = TMT_ITEMS(&layout.placements, struct tmt_placement)->entry;
	TMT_FOR_ITEMS(struct tmt_placement, placement, &layout.placements)
		if (placement->entry->parent == &layout.root && placement->tensor)
			return tmt_fail(err, EINVAL, "one of its tensors has no name");

	int rc = commit_graft(tree, &layout, model, tmt_buffer_string(&prefix), owner, err);
	if (rc == 0) {
		tmt_tree_notify(tree->root, top->name);
		tmt_tree_notify(tree->root, "");
	} else if (*node_of(top)) {
		drop_nodes(*node_of(top));
	}
	if (*node_of(top))
		tmt_tree_forget(*node_of(top), 1);
	return rc;
}
