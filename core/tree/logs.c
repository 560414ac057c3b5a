#include "tree/logs.h"

#include "tree/handle.h"
#include "tree/tensor_file.h"

void tmt_handle_note_writer(struct tmt_handle *handle, uint64_t thread)
{
	handle->writer.thread = thread;
}

int tmt_handle_flush_by(struct tmt_handle *handle, uint64_t thread, struct tmt_error *err)
{
	if (handle->is_writable && handle->content && handle->writer.thread != thread) {
		TMT_CONTENT_LOCKED(handle->content);
		if (handle->writer.has_written && tmt_content_ends_within_row(handle->content))
			return tmt_tensor_file_commit_rows(
				&(struct tmt_held_file){ handle->node, handle->content }, err);
	}
	return tmt_handle_flush(handle, err);
}

/* Adds the files that may have rows to commit, with a reference each. */
static void list_pending(struct tmt_tree *tree, struct tmt_buffer *nodes)
{
	TMT_TREE_LOCKED(tree);
	for (struct tmt_handle *handle = tree->handles; handle; handle = handle->next) {
		struct tmt_node *node = handle->node;
		if (!handle->is_writable || node->kind != &tmt_tensor_file_kind)
			continue;
		const struct tmt_content *content = tmt_as_tensor_node(node)->content;
		if (!content || !tmt_content_has_pending_rows(content))
			continue;
		tmt_buffer_add(nodes, &node, sizeof(struct tmt_node *));
		node->references += !nodes->failed;
	}
}

static int commit_rows(struct tmt_node *node, struct tmt_error *err)
{
	TMT_HELD_FILE(held);
	TMT_TRY(tmt_tensor_file_hold(node, &held, err));
	return tmt_tensor_file_commit_rows(&held, err);
}

/* False if some were left out for lack of memory. */
static bool commit_all(void *context)
{
	TMT_BUFFER(nodes);
	list_pending(context, &nodes);
	TMT_FOR_ITEMS(struct tmt_node *, node, &nodes) {
		struct tmt_error err = { "" };
		if (commit_rows(*node, &err) < 0) {
			tmt_error_prefix(&err, "the rows since its last commit are lost");
			tmt_tree_report(*node, &err);
		}
		tmt_tree_forget(*node, 1);
	}
	return !nodes.failed;
}

int tmt_logs_start(struct tmt_tree *tree, struct tmt_error *err)
{
	return tmt_tree_is_writable(tree) ?
		       tmt_timer_start(&tree->editor.row_timer, commit_all, tree, err) :
		       0;
}

void tmt_logs_stop(struct tmt_tree *tree)
{
	tmt_timer_stop(&tree->editor.row_timer);
}

void tmt_logs_commit(struct tmt_tree *tree)
{
	commit_all(tree);
}
