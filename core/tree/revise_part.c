#include "tree/revise_part.h"

#include "model/layout.h"
#include "model/part_hashes.h"
#include "model/times.h"

enum { MANY_PARTS = 16 };

/* Whether it is a tensor that stays one whatever its parts are, as one of an unknown layout does.
 */
static bool takes_any_parts(const struct tmt_node *directory)
{
	const struct tmt_record *record = tmt_record_of(directory);
	return record->role == TMT_TENSOR && record->stored == record->tensor && !record->wanted &&
	       record->tensor->part_count >= MANY_PARTS &&
	       tmt_layout_allows_part(record->tensor->layout, TMT_SPAN(""));
}

static bool keeps_place_or_goes(const struct tmt_node *file, const struct tmt_node *directory)
{
	const struct tmt_dirent *entry = tmt_staged_entry(file);
	return file->entry.parent == &directory->entry && (entry == &file->entry || !entry->parent);
}

/* From the end, since a part is often given its type right after it is written. */
static size_t index_of(const struct tmt_tensor *tensor, struct tmt_span name)
{
	for (size_t index = tensor->part_count; index-- > 0;)
		if (tmt_span_equal(tensor->parts[index].name, name))
			return index;
	return tensor->part_count;
}

int tmt_revise_one_part(struct tmt_edit *edit, struct tmt_node *directory, struct tmt_error *err)
{
	struct tmt_node *file = tmt_edit_only_node(edit);
	if (!takes_any_parts(directory) || !file || !file->kind->file ||
	    !file->kind->is_tensor_node || !keeps_place_or_goes(file, directory))
		return 0;
	const struct tmt_tensor *whole = tmt_record_of(directory)->tensor;
	struct tmt_record own = *tmt_staged_record(file);
	enum tmt_role old_role = tmt_record_of(file)->role;
	size_t index = old_role == TMT_PART ? index_of(whole, tmt_node_component(file)) :
					      whole->part_count;
	bool was_part = index < whole->part_count, is_part = own.role != TMT_UNSAVED;
	if ((!was_part && old_role != TMT_UNSAVED) ||
	    (is_part && (own.mismatch || tmt_cbor_count(own.tensor->attributes) > 0)))
		return 0;
	if (!was_part && !is_part)
		return 1;
	if (own.role == TMT_TENSOR) {
		own.role = TMT_PART;
		TMT_TRY(tmt_edit_set_record(edit, file, own, err));
	}

	struct tmt_part part = tmt_staged_record(file)->tensor->parts[0];
	part.name = tmt_node_component(file);
	struct tmt_tensor *tensor = tmt_part_editor_make(&edit->tree->model.part_editor, whole,
							 index, is_part ? &part : NULL);
	if (!tensor)
		return tmt_fail_memory(err);
	if (was_part != is_part || tmt_part_hash(&part) != tmt_part_hash(&whole->parts[index]))
		tmt_tensor_set_time(tensor, tmt_time_now());
	TMT_TRY(tmt_edit_set_one_part(edit, directory, tensor, index, err));
	return 1;
}
