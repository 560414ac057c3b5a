#include "tree/copy.h"

#include "model/verify.h"
#include "tree/edit.h"
#include "tree/handle.h"
#include "tree/tensor_file.h"

static void tensor_unref_at(const struct tmt_tensor **tensor)
{
	tmt_tensor_unref(*tensor);
}

int tmt_tree_share(struct tmt_node *node, const struct tmt_tensor **out, struct tmt_error *err)
{
	TMT_HELD_FILE(held);
	TMT_TRY(tmt_tensor_file_hold(node, &held, err));
	TMT_TRY(tmt_tensor_file_end_fill(&held, err));
	TMT_EDIT(edit, node->tree);
	struct tmt_record record = *tmt_record_of(node);
	if (record.role == TMT_UNSAVED || tmt_content_is_dirty(held.content))
		return -EOPNOTSUPP;
	tmt_content_share(held.content);
	struct tmt_tensor tensor = *record.tensor;
	struct tmt_part part = tensor.parts[0];
	if (part.can_grow || part.reserved) {
		part.can_grow = false;
		part.reserved = 0;
		tensor.parts = &part;
		record.tensor = &tensor;
		TMT_TRY(tmt_edit_set_record(&edit, node, record, err));
		TMT_TRY(tmt_edit_commit(&edit, err));
	}
	*out = tmt_tensor_ref(tmt_record_of(node)->tensor);
	return 0;
}

/* Fails as reading the file would, so that a damaged tensor never replaces a good one. */
static int check_readable(struct tmt_handle *handle, const struct tmt_part *part,
			  struct tmt_error *err)
{
	TMT_READ_RESULT(nothing);
	TMT_TRY(tmt_handle_read(handle, 0, 0, &nothing, err));
	return tmt_verify_part(handle->node->tree->container->runtime, part, err);
}

/* A side file is no tensor: its bytes may be a file beside the model, to which nothing can refer.
 */
static bool holds_tensor(const struct tmt_node *node)
{
	return node->kind == &tmt_tensor_file_kind && !tmt_as_tensor_node(node)->is_side_file;
}

/* Whether copying a file of `size` bytes leaves exactly those bytes in the target. */
static bool is_whole(struct tmt_copy copy, uint64_t size)
{
	return copy.from_offset == 0 && copy.to_offset == 0 && size > 0 && copy.len >= size &&
	       tmt_content_size(copy.to->content) <= size;
}

int tmt_tree_copy(struct tmt_copy copy, uint64_t *copied, struct tmt_error *err)
{
	struct tmt_node *from = copy.from->node, *to = copy.to->node;
	if (!holds_tensor(from) || !holds_tensor(to) || from == to || from->tree != to->tree ||
	    !copy.to->is_writable || !is_whole(copy, tmt_content_size(copy.from->content)))
		return -EOPNOTSUPP;
	TMT_CLEANUP(tensor_unref_at) const struct tmt_tensor *tensor = NULL;
	TMT_TRY(tmt_tree_share(from, &tensor, err));
	TMT_TRY(check_readable(copy.from, tensor->parts, err));

	TMT_CONTENT_LOCKED(copy.to->content);
	if (!is_whole(copy, tensor->parts[0].size) || tmt_as_tensor_node(to)->is_being_saved)
		return -EOPNOTSUPP;
	TMT_TRY(tmt_content_copy(copy.to->content, &copy.to->writer, tensor->parts, err));
	tmt_as_tensor_node(to)->was_changed = true;
	tmt_as_tensor_node(to)->has_pinned_time = false;
	*copied = tensor->parts[0].size;
	TMT_TREE_LOCKED(to->tree);
	tmt_node_touch(to, true);
	return 0;
}
