#include "tree/times.h"

#include "open/overlay.h"
#include "tree/edit.h"
#include "tree/tensor_file.h"

struct tmt_model_times tmt_times_of_model(const struct tmt_tree *tree)
{
	const struct tmt_container *container = tree->container;
	if (tmt_tree_is_writable(tree))
		return tmt_store_times(tree->editor.store);
	if (container->overlay)
		return container->overlay->changes.status.times;
	if (container->model->zt)
		return container->model->zt->status.times;
	return tmt_model_times_at(tmt_time_from(container->mtime));
}

struct timespec tmt_times_committed(const struct tmt_node *node)
{
	const struct tmt_tensor *tensor = tmt_record_of(node)->tensor;
	return tensor && tensor->time_kind != TMT_TIME_UNKNOWN ?
		       tmt_time_to_timespec(tensor->mtime) :
		       node->mtime;
}

void tmt_times_load(struct tmt_tree *tree)
{
	struct tmt_model_times times = tmt_times_of_model(tree);
	TMT_TREE_LOCKED(tree);
	tree->mtime = tmt_time_to_timespec(times.changed);
	for (struct tmt_node *node = tree->nodes; node; node = node->next) {
		node->mtime = tree->mtime;
		if (node->kind == &tmt_tensor_directory_kind)
			node->mtime = tmt_time_to_timespec(times.renamed);
		if (node->kind->is_tensor_node)
			node->mtime = tmt_times_committed(node);
		node->atime = node->mtime;
	}
}

int tmt_times_set(struct tmt_node *node, struct timespec mtime, struct tmt_error *err)
{
	struct tmt_tensor_node *owner = tmt_as_tensor_node(node);
	TMT_HELD_FILE(held);
	TMT_TRY(tmt_tensor_file_hold(node, &held, err));
	TMT_EDIT(edit, node->tree);
	owner->has_pinned_time = held.content && tmt_content_is_dirty(held.content);
	if (!owner->has_pinned_time && owner->record.role != TMT_UNSAVED) {
		struct tmt_record record = owner->record;
		struct tmt_tensor tensor = *record.tensor;
		tmt_tensor_set_time(&tensor, tmt_time_from(mtime));
		record.tensor = &tensor;
		TMT_TRY(tmt_edit_set_record(&edit, node, record, err));
		TMT_TRY(tmt_edit_commit(&edit, err));
	}
	TMT_TREE_LOCKED(node->tree);
	node->mtime = mtime;
	return 0;
}
