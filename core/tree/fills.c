#include "tree/fills.h"

#include "tree/tensor_file.h"

/* Adds the files that are in use, with a reference each. */
static void list_used(struct tmt_tree *tree, struct tmt_buffer *nodes)
{
	TMT_EDIT_LOCKED(tree);
	TMT_TREE_LOCKED(tree);
	for (struct tmt_node *node = tree->nodes; node; node = node->next) {
		if (node->kind != &tmt_tensor_file_kind || !tmt_as_tensor_node(node)->content)
			continue;
		tmt_buffer_add(nodes, &node, sizeof(struct tmt_node *));
		node->references += !nodes->failed;
	}
}

static int end_fill(struct tmt_node *node, struct tmt_error *err)
{
	TMT_HELD_FILE(held);
	TMT_TRY(tmt_tensor_file_hold(node, &held, err));
	return tmt_tensor_file_end_fill(&held, err);
}

int tmt_tree_without_fills(struct tmt_tree *tree, int (*action)(void *context, struct tmt_error *),
			   void *context, struct tmt_error *err)
{
	TMT_BUFFER(nodes);
	tree->editor.fill_pauses++;
	list_used(tree, &nodes);
	int rc = tmt_buffer_check(&nodes, err);
	TMT_FOR_ITEMS(struct tmt_node *, node, &nodes) {
		if (rc == 0)
			rc = end_fill(*node, err);
		tmt_tree_forget(*node, 1);
	}
	if (rc == 0)
		rc = action(context, err);
	tree->editor.fill_pauses--;
	return rc;
}
