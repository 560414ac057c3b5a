#include "tree/history/restore.h"

#include "base/disk.h"
#include "store/blob_list.h"
#include "tree/copy.h"
#include "tree/place.h"
#include "tree/revise.h"
#include "tree/tensor_directory.h"

/* zTensor 2 lets two tensors have the same range, but not ranges that overlap. */
static bool collides(const struct tmt_part *part, struct tmt_blob blob, bool may_grow)
{
	return part->offset == blob.offset && blob.length > 0 &&
	       (part->stored_size != blob.length || may_grow);
}

/* A computed part is stored as its inputs. */
static bool lies_in(const struct tmt_part *part, const struct tmt_source *file)
{
	return !part->origin && !part->shard && part->source == file && part->stored_size > 0;
}

static size_t input_count(const struct tmt_part *part)
{
	return part->expression && !part->origin ? part->expression->input_count : 0;
}

static bool collides_with_part(const struct tmt_part *part, const struct tmt_part *other)
{
	for (size_t i = 0; i < input_count(other); i++)
		if (collides_with_part(part, other->expression->inputs[i]))
			return true;
	return lies_in(other, part->source) &&
	       collides(part, (struct tmt_blob){ other->offset, other->stored_size },
			other->can_grow || other->reserved);
}

static bool collides_with_tensor(const struct tmt_part *part, const struct tmt_tensor *tensor)
{
	TMT_FOR_PARTS(other, tensor)
		if (collides_with_part(part, other))
			return true;
	return false;
}

/* Needs the edit lock. */
static bool collides_with_model(const struct tmt_tree *tree, const struct tmt_part *part)
{
	const struct tmt_live_model *live = &tree->model;
	bool found = false;
	for (size_t i = 0; i < input_count(part); i++)
		found = found || collides_with_model(tree, part->expression->inputs[i]);
	if (!lies_in(part, tmt_store_source(tree->editor.store)))
		return found;
	TMT_FOR_TENSORS(tensor, live->opened)
		found = found || (!live->is_superseded[tensor->position] &&
				  collides_with_tensor(part, tensor));
	TMT_FOR_ITEMS(struct tmt_tensor, file, &live->opened->files)
		found = found ||
			(!live->is_superseded[file->position] && collides_with_tensor(part, file));
	for (const struct tmt_tensor_copy *copy = live->newest; copy; copy = copy->older)
		found = found || collides_with_tensor(part, &copy->tensor);
	TMT_FOR_ITEMS(struct tmt_blob, blob, &tree->container->hidden_blobs)
		found = found || collides(part, *blob, false);
	return found;
}

/* A reference to the file that has exactly the part's bytes and could add to them, or NULL. */
static struct tmt_node *find_growing(struct tmt_tree *tree, const struct tmt_part *part)
{
	TMT_TREE_LOCKED(tree);
	for (struct tmt_node *node = tree->nodes; node; node = node->next) {
		if (node->kind != &tmt_tensor_file_kind || tmt_record_of(node)->role == TMT_UNSAVED)
			continue;
		const struct tmt_part *own = tmt_record_of(node)->tensor->parts;
		if ((own->can_grow || own->reserved) && own->offset == part->offset &&
		    own->stored_size == part->stored_size) {
			node->references++;
			return node;
		}
	}
	return NULL;
}

static int end_growth(struct tmt_tree *tree, const struct tmt_part *part, struct tmt_error *err)
{
	struct tmt_node *node = find_growing(tree, part);
	const struct tmt_tensor *shared = NULL;
	if (!node)
		return 0;
	int rc = tmt_tree_share(node, &shared, err);
	tmt_tensor_unref(shared);
	tmt_tree_forget(node, 1);
	return rc == -EOPNOTSUPP ? 0 : rc;
}

/* Gives the part a copy of its stored bytes, in `extent`. */
static int move_to_copy(struct tmt_store *store, struct tmt_part *part, struct tmt_extent *extent,
			struct tmt_error *err)
{
	int fd = tmt_store_source(store)->fd;
	if (input_count(part) > 0)
		return tmt_fail(err, EXDEV, "its bytes cannot be shared; restore it with cp");
	TMT_TRY(tmt_store_reserve_exactly(store, part->stored_size, extent, err));
	TMT_TRY(tmt_disk_zero(fd, extent->offset, part->stored_size, err));
	TMT_TRY(tmt_disk_copy(fd, part->offset, fd, extent->offset, part->stored_size, err));
	part->offset = extent->offset;
	return 0;
}

/* `extent` is where the bytes had to be copied to, if anywhere. */
static int add_link(const struct tmt_node *node, struct tmt_place place, struct tmt_extent *extent,
		    struct tmt_node **out, struct tmt_error *err)
{
	TMT_EDIT(edit, place.directory->tree);
	struct tmt_record record = *tmt_record_of(node);
	struct tmt_tensor tensor = *record.tensor;
	struct tmt_part part = tensor.parts[0];
	TMT_TRY(tmt_tensor_directory_check_new(place, err));
	if (collides_with_model(edit.tree, &part))
		TMT_TRY(move_to_copy(edit.tree->editor.store, &part, extent, err));
	TMT_TRY(tmt_place_add(&edit, place, node->kind, node->permissions, out, err));
	tmt_as_tensor_node(*out)->is_typed = true;
	tensor.parts = &part;
	tmt_revise_moved(&tensor);
	record.tensor = &tensor;
	record.role = TMT_TENSOR;
	TMT_TRY(tmt_edit_set_record(&edit, *out, record, err));
	TMT_TRY(tmt_revise_directory(&edit, place.directory, err));
	return tmt_place_commit_new(&edit, *out, err);
}

int tmt_history_restore(struct tmt_node *node, struct tmt_place place, struct tmt_node **out,
			struct tmt_error *err)
{
	struct tmt_tree *tree = place.directory->tree;
	const struct tmt_tensor_node *directory = tmt_as_tensor_node(place.directory);
	if (node->kind != &tmt_tensor_file_kind)
		return -EPERM;
	if (!directory || directory->is_side_file)
		return -EXDEV;
	const struct tmt_part *part = tmt_record_of(node)->tensor->parts;
	if (part->fault.bytes)
		return tmt_fail(err, EIO, "%s", TMT_SHOW(part->fault));
	if (lies_in(part, tmt_store_source(tree->editor.store)))
		TMT_TRY(end_growth(tree, part, err));

	struct tmt_extent extent = { 0 };
	int rc = add_link(node, place, &extent, out, err);
	if (rc < 0 && extent.capacity > 0)
		tmt_store_trim(tree->editor.store, &extent, 0, extent.capacity);
	TMT_TRY(rc);
	/* The new tensor borrows from the state's model, which must now last as long as the tree.
	 */
	TMT_TREE_LOCKED(tree);
	node->tree->host->references++;
	return 0;
}
