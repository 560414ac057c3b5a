/* A view's mode follows from what it shows, so that none gives a user what a mode hides. */
#include "tree/views/views.h"

static mode_t find_model_mode(struct tmt_tree *tree)
{
	const struct tmt_options *options = &tree->container->options;
	struct tmt_permissions allowed = { options->uid, options->gid, ACCESSPERMS };
	const struct tmt_node *last = NULL;
	TMT_FOR_SUBTREE(node, tree->root) {
		bool holds_data = node->kind->file ?
					  tmt_record_of(node)->role != TMT_UNSAVED :
					  tmt_node_child_count(node) > 0 || node == tree->root;
		/* Most nodes are like the one before. */
		if (!holds_data ||
		    (last && last->kind == node->kind &&
		     memcmp(&last->permissions, &node->permissions, sizeof(allowed)) == 0))
			continue;
		last = node;
		tmt_permissions_narrow(&allowed, node->permissions, R_OK);
		if (node->kind->directory)
			tmt_permissions_narrow(&allowed, node->permissions, X_OK);
	}
	return allowed.mode;
}

void tmt_access_update_locked(struct tmt_tree *tree)
{
	if (!tree->mode_is_stale)
		return;
	mode_t mode = find_model_mode(tree);
	TMT_TREE_LOCKED(tree);
	tree->model_mode = mode;
	tree->mode_is_stale = false;
}

void tmt_access_update(struct tmt_tree *tree)
{
	if (!tree->mode_is_stale)
		return;
	TMT_EDIT_LOCKED(tree);
	tmt_access_update_locked(tree);
}

mode_t tmt_access_mode_of_parts(const struct tmt_node *directory)
{
	struct tmt_permissions allowed = directory->permissions;
	tmt_permissions_narrow(&allowed, directory->permissions, X_OK);
	TMT_FOR_CHILDREN(child, directory)
		if (tmt_record_of(child)->role == TMT_PART)
			tmt_permissions_narrow(&allowed, child->permissions, R_OK);
	return allowed.mode;
}
