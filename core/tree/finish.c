/* The end of a writable mount. */
#include "base/log.h"
#include "model/expression/patched.h"
#include "open/commit.h"
#include "source/file.h"
#include "tree/import/import.h"
#include "tree/logs.h"
#include "tree/tensor_file.h"
#include "tree/type_mismatch.h"
#include "tree/views/npy_file.h"

enum { RELEASE_WAIT_MS = 500 };

/* Whether it has grown and is still to be compressed, or has patches that are to be applied. */
static bool needs_final_commit(struct tmt_node *node)
{
	TMT_TREE_LOCKED(node->tree);
	const struct tmt_content *content = tmt_as_tensor_node(node)->content;
	bool found = (node->tree->editor.compress && content && tmt_content_is_growing(content)) ||
		     (node->kind == &tmt_tensor_file_kind &&
		      tmt_part_patches_fresh_bytes(tmt_record_of(node)->tensor->parts));
	node->references += found;
	return found;
}

/* Adds them with a reference each. */
static void list_unsettled(struct tmt_tree *tree, struct tmt_buffer *nodes)
{
	TMT_EDIT_LOCKED(tree);
	TMT_FOR_SUBTREE(node, tree->root)
		if (needs_final_commit(node))
			tmt_buffer_add(nodes, &node, sizeof(struct tmt_node *));
}

static int settle_file(struct tmt_node *node, struct tmt_error *err)
{
	TMT_HELD_FILE(held);
	TMT_TRY(tmt_tensor_file_hold(node, &held, err));
	return tmt_content_is_dirty(held.content) ? 0 : tmt_tensor_file_commit(&held, true, err);
}

/* A failure loses nothing: the tensor stays raw, or patched. */
static void settle_files(struct tmt_tree *tree)
{
	TMT_BUFFER(nodes);
	if (tree->editor.compress || tree->container->overlay)
		list_unsettled(tree, &nodes);
	TMT_FOR_ITEMS(struct tmt_node *, node, &nodes) {
		struct tmt_error err;
		if (settle_file(*node, &err) < 0) {
			tmt_error_prefix(&err, "it stays as it was stored");
			tmt_tree_report(*node, &err);
		}
		tmt_tree_forget(*node, 1);
	}
}

/* Adds a line for each save to .as/npy that wrote only its header. False if there is none. */
static bool add_unfinished_saves(struct tmt_buffer *out, const struct tmt_tree *tree)
{
	bool found = false;
	TMT_FOR_SUBTREE(node, tree->root) {
		if (!tmt_npy_save_is_unfinished(node))
			continue;
		TMT_BUFFER(path);
		tmt_dirent_add_path(&path, &node->entry);
		tmt_buffer_printf(
			out,
			"%s: .as/npy/%s.npy: only its header was written, so the tensor stays as it was\n",
			TMT_SHOW(tmt_span_of(tree->container->source->name)),
			TMT_SHOW(tmt_buffer_span(&path)));
		found = true;
	}
	return found;
}

/* Adds a line for each edit that is not in effect, and fails if the user has to act. */
static int check_edits(struct tmt_tree *tree, struct tmt_buffer *warnings, struct tmt_error *err)
{
	TMT_EDIT_LOCKED(tree);
	tmt_mismatch_add_lines(warnings, tree);
	bool has_waiting_imports = tmt_import_add_waiting(warnings, tree);
	if (add_unfinished_saves(warnings, tree) || has_waiting_imports || tree->losses > 0)
		return tmt_fail(err, EIO, "changes were lost that no write or close could report");
	TMT_FOR_SUBTREE(node, tree->root) {
		if (!tmt_mismatch_is_pending(tmt_record_of(node)))
			continue;
		TMT_BUFFER(path);
		tmt_dirent_add_path(&path, &node->entry);
		return tmt_fail(err, EDOM,
				"the dtype, shape and layout of '%s' do not fit its bytes",
				TMT_SHOW(tmt_buffer_span(&path)));
	}
	return 0;
}

int tmt_tree_prepare_finish(struct tmt_tree *tree, struct tmt_buffer *warnings,
			    struct tmt_error *err)
{
	if (!tmt_tree_is_writable(tree))
		return 0;
	/* The kernel releases a file some time after its last close has returned. */
	uint64_t deadline = tmt_now_ms() + RELEASE_WAIT_MS;
	while (tree->open_writers > 0 && tmt_now_ms() < deadline)
		tmt_sleep_ms(1);
	if (tree->open_writers == 0)
		settle_files(tree);

	TMT_TRY(tmt_tree_sync(tree, err));
	int rc = check_edits(tree, warnings, err);
	if (tree->losses > 0)
		tmt_log_recent(warnings);
	return rc;
}

static void drop_unclosed(struct tmt_handle *handle)
{
	/* If the commit of a log's rows has failed, no close will now report that. */
	if (handle->content && handle->writer.failure && !handle->writer.knows_failure)
		tmt_tree_count_loss(handle->node->tree);
	if (!handle->is_writable || !handle->writer.has_changed)
		return;
	struct tmt_error err;
	tmt_error_set(&err, "it was still being written, so it stays as it was last committed");
	tmt_tree_report(handle->node, &err);
	tmt_tree_count_loss(handle->node->tree);
	handle->node->kind->file->discard(handle);
}

int tmt_tree_finish(struct tmt_tree *tree, bool interrupted, struct tmt_error *err)
{
	tmt_logs_stop(tree);
	tree->observer = NULL;
	if (!tmt_tree_is_writable(tree))
		return 0;
	tmt_file_announce_closing(tmt_store_source(tree->editor.store));
	tmt_logs_commit(tree);
	for (struct tmt_handle *handle = tree->handles, *next; handle; handle = next) {
		next = handle->next;
		if (interrupted || (handle->writer.has_written && !handle->is_mapped))
			drop_unclosed(handle);
		tmt_handle_release(handle);
	}
	settle_files(tree);
	/* Files that were growing hold room, where the last manifest is about to go. */
	for (struct tmt_node *node = tree->nodes; node; node = node->next)
		if (node->kind->is_tensor_node && tmt_as_tensor_node(node)->content) {
			TMT_CONTENT_LOCKED(tmt_as_tensor_node(node)->content);
			tmt_content_discard(tmt_as_tensor_node(node)->content, 0);
		}
	TMT_TRY(tmt_container_finish(tree->container, err));
	TMT_BUFFER(warnings);
	int rc = check_edits(tree, &warnings, err);
	for (const char *line = tmt_buffer_string(&warnings), *end; (end = strchr(line, '\n'));
	     line = end + 1)
		tmt_log(TMT_WARNING, "%.*s", (int)(end - line), line);
	return rc;
}
