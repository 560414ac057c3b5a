#include "model/live_model.h"

#include "model/side_file.h"

int tmt_live_model_init(struct tmt_live_model *live, struct tmt_model *opened,
			struct tmt_error *err)
{
	uint64_t count = 0, size = 0;
	TMT_FOR_TENSORS(tensor, opened) {
		tensor->position = count++;
		size += tmt_tensor_size(tensor);
	}
	live->opened = opened;
	live->tensor_count = count;
	TMT_FOR_SIDE_FILES(file, opened)
	file->position = count++;
	live->total_size = size;
	if (!(live->is_superseded = calloc(count + 1, sizeof(bool))))
		return tmt_fail_memory(err);
	return tmt_live_attributes_init(&live->attributes, opened->attributes, err);
}

static void remove_tensor(struct tmt_live_model *live, const struct tmt_tensor *tensor)
{
	struct tmt_tensor_copy *copy = tensor->owner;
	live->tensor_count -= !tmt_tensor_is_side_file(tensor);
	if (!copy) {
		live->is_superseded[tensor->position] = true;
		return;
	}
	*(copy->newer ? &copy->newer->older : &live->newest) = copy->older;
	if (copy->older)
		copy->older->newer = copy->newer;
	tmt_tensor_unref(tensor);
}

static void add_tensor(struct tmt_live_model *live, const struct tmt_tensor *tensor)
{
	struct tmt_tensor_copy *copy = tmt_tensor_ref(tensor)->owner;
	live->tensor_count += !tmt_tensor_is_side_file(tensor);
	copy->newer = NULL;
	copy->older = live->newest;
	if (copy->older)
		copy->older->newer = copy;
	live->newest = copy;
}

void tmt_live_model_free(struct tmt_live_model *live)
{
	while (live->newest)
		remove_tensor(live, &live->newest->tensor);
	free(live->is_superseded);
	tmt_part_editor_free(&live->part_editor);
	tmt_live_attributes_free(&live->attributes);
}

/* What a change takes from the total size, or with the two swapped, what it adds. */
static uint64_t changed_size(const struct tmt_tensor *tensor, const struct tmt_tensor *other,
			     size_t only_part)
{
	if (!tensor || tmt_tensor_is_side_file(tensor))
		return 0;
	if (only_part == 0)
		return tmt_tensor_size(tensor);
	return tensor->part_count >= other->part_count ? tensor->parts[only_part - 1].size : 0;
}

void tmt_live_model_apply(struct tmt_live_model *live, struct tmt_transaction *transaction)
{
	TMT_FOR_ITEMS(struct tmt_change, change, &transaction->changes) {
		live->total_size +=
			changed_size(change->after, change->before, transaction->only_part) -
			changed_size(change->before, change->after, transaction->only_part);
		if (change->before)
			remove_tensor(live, change->before);
		if (change->after)
			add_tensor(live, change->after);
	}
	tmt_live_attributes_apply(&live->attributes, transaction);
	live->has_changed = true;
}

static int compare_positions(const void *left, const void *right)
{
	const struct tmt_tensor *a = left, *b = right;
	return tmt_order(a->position, b->position);
}

static void add_to_snapshot(struct tmt_model *snapshot, const struct tmt_tensor *tensor)
{
	struct tmt_tensor *added = tmt_buffer_extend(
		tmt_tensor_is_side_file(tensor) ? &snapshot->files : &snapshot->tensors,
		sizeof(*added));
	if (added)
		*added = *tmt_tensor_ref(tensor);
}

struct tmt_model *tmt_live_model_snapshot(const struct tmt_live_model *live)
{
	if (!live->has_changed)
		return tmt_model_ref(live->opened);
	TMT_AUTOMODEL struct tmt_model *snapshot = tmt_model_derive(live->opened);
	if (!snapshot)
		return NULL;
	struct tmt_error ignored;
	TMT_BUFFER(attributes);
	tmt_live_attributes_add(&live->attributes, &attributes);
	if ((attributes.len > 0 || attributes.failed) &&
	    tmt_model_keep(snapshot, &attributes, &snapshot->attributes, &ignored) < 0)
		return NULL;

	TMT_FOR_TENSORS(tensor, live->opened)
		if (!live->is_superseded[tensor->position])
			add_to_snapshot(snapshot, tensor);
	TMT_FOR_SIDE_FILES(file, live->opened)
	if (!live->is_superseded[file->position])
		add_to_snapshot(snapshot, file);
	for (const struct tmt_tensor_copy *copy = live->newest; copy; copy = copy->older)
		add_to_snapshot(snapshot, &copy->tensor);
	tmt_buffer_sort(&snapshot->tensors, sizeof(struct tmt_tensor), compare_positions);
	tmt_buffer_sort(&snapshot->files, sizeof(struct tmt_tensor), compare_positions);
	return snapshot->tensors.failed || snapshot->files.failed ? NULL : TMT_TAKE(snapshot);
}
