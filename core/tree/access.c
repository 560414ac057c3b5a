#include "tree/access.h"

#include "base/permissions.h"

static void narrow(struct tmt_permissions *permissions, const struct tmt_node *node,
		   unsigned needed)
{
	const struct tmt_identity *gate = &node->identity;
	tmt_permissions_narrow(
		permissions,
		(struct tmt_permissions){ .uid = gate->uid, .gid = gate->gid, .mode = gate->mode },
		needed);
}

static mode_t find_model_mode(const struct tmt_tree *tree)
{
	const struct tmt_options *options = &tree->container->options;
	struct tmt_permissions allowed = { .uid = options->uid, .gid = options->gid, .mode = 0777 };
	const struct tmt_node *last = NULL;
	for (const struct tmt_node *node = tree->nodes; node; node = node->next) {
		bool is_shown = node->file ? node->record.role != TMT_UNSAVED :
					     node->child_count > 0 || node == tree->root;
		if (node->area != TMT_AREA_TENSORS || !is_shown)
			continue;
		/* Most nodes are like the one before. */
		if (last && last->file == node->file &&
		    memcmp(&last->identity, &node->identity, sizeof(node->identity)) == 0)
			continue;
		last = node;
		narrow(&allowed, node, R_OK);
		if (!node->file)
			narrow(&allowed, node, X_OK);
	}
	return allowed.mode;
}

mode_t tmt_access_model_mode(struct tmt_tree *tree)
{
	/* Without edits, all files have the same owner and follow one umask. */
	if (!tree->editor.store)
		return 0777;
	if (!tree->model_mode.is_known || tree->model_mode.generation != tree->generation) {
		tree->model_mode.value = find_model_mode(tree);
		tree->model_mode.generation = tree->generation;
		tree->model_mode.is_known = true;
	}
	return tree->model_mode.value;
}

void tmt_access_forget(struct tmt_tree *tree)
{
	tree->model_mode.is_known = false;
}

/* For the one .npy file that shows a directory of parts. */
static mode_t mode_of_parts(const struct tmt_node *directory)
{
	const struct tmt_identity *own = &directory->identity;
	struct tmt_permissions allowed = { .uid = own->uid, .gid = own->gid, .mode = own->mode };
	narrow(&allowed, directory, X_OK);
	TMT_FOR_CHILDREN(child, directory)
		if (child->record.role == TMT_PART)
			narrow(&allowed, child, R_OK);
	return allowed.mode;
}

struct tmt_identity tmt_access_identity(struct tmt_tree *tree, const struct tmt_node *node)
{
	/* The container's attributes are also the root's xattrs. */
	const struct tmt_node *shown = node->area == TMT_AREA_ATTRIBUTES ? tree->root : node->shown;
	struct tmt_identity identity = (shown ?: node)->identity;
	if (!node->file)
		return identity;
	if (node->shown && !node->shown->file)
		identity.mode = mode_of_parts(node->shown);
	if (shown)
		identity.mode &= 0666;
	if (node->area == TMT_AREA_META)
		identity.mode &= tmt_access_model_mode(tree);
	return identity;
}
