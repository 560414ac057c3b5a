/* Plain names go to directories first, then to tensors whose names needed no cleaning, then to the
 * rest; so the tensors are placed in three passes. */
#include "tree/build.h"

#include "base/log.h"
#include "model/layout.h"
#include "model/name.h"
#include "tree/naming.h"
#include "tree/tensor_file.h"
#include "tree/type_mismatch.h"

struct leaf {
	struct tmt_node *directory; /* NULL once it is placed */
	struct tmt_span component;
	bool is_clean;
};

static bool is_full(const struct tmt_tree *tree)
{
	return tree->directory_count > tmt_max_directories(tree->tensor_count);
}

static bool has_room_for(const struct tmt_tree *tree, const struct tmt_node *directory,
			 struct tmt_span component)
{
	return !is_full(tree) || tmt_node_child(tree, directory, component);
}

static bool make_directories(struct tmt_tree *tree, struct tmt_span name, struct leaf *leaf)
{
	struct tmt_name_cursor cursor = { name, tree->container->options.tree, 0 };
	*leaf = (struct leaf){ tree->root, TMT_SPAN(""), true };
	size_t clean_len = 0, depth = 0;
	while (tmt_name_next(&cursor, &leaf->component)) {
		bool is_last = tmt_name_at_end(cursor);
		if (!is_last && (++depth == TMT_MAX_DEPTH ||
				 !has_room_for(tree, leaf->directory, leaf->component))) {
			leaf->component.len += name.len - cursor.at;
			is_last = true;
		}
		leaf->is_clean &= tmt_naming_is_clean(leaf->component);
		clean_len += leaf->component.len + !is_last;
		if (is_last)
			break;
		leaf->directory = tmt_naming_enter(tree, leaf->directory, leaf->component,
						   (struct tmt_span){ name.bytes, cursor.at });
		if (!leaf->directory)
			return false;
		/* A slash is the one that keeps two tensors' names apart under every option. */
		if (name.bytes[cursor.at] == '/')
			leaf->directory->separator = '/';
	}
	leaf->is_clean &= clean_len == name.len && name.len > 0;
	return true;
}

static bool add_part(struct tmt_tree *tree, struct tmt_node *directory, struct tmt_part part)
{
	struct tmt_node *node =
		tmt_naming_add(tree, directory, &tmt_tensor_file_ops, part.name, part.name);
	if (!node)
		return false;
	uint64_t count = tmt_part_count(&part);
	part.name = TMT_DATA;
	node->record = (struct tmt_record){
		.tensor = tmt_tensor_copy(&(struct tmt_tensor){
			.layout = TMT_DENSE,
			.shape = &count,
			.rank = 1,
			.parts = &part,
			.part_count = 1,
		}),
		.is_owned = true,
		.role = TMT_PART,
	};
	return node->record.tensor;
}

/* A tensor of parts shares its directory with the tensors whose names continue its own, as it did
 * in the mount that wrote them, unless one of those could be taken for a part. */
static struct tmt_node *directory_to_share(const struct tmt_tree *tree,
					   const struct tmt_tensor *tensor, const struct leaf *leaf)
{
	struct tmt_node *directory = tmt_node_child(tree, leaf->directory, leaf->component);
	/* Only the first tensor of a name is tried, so that many cannot take quadratic time. */
	if (!leaf->is_clean || !directory || directory->file || directory->record.tensor ||
	    directory->area != TMT_AREA_TENSORS || directory->version++ > 0)
		return NULL;
	for (size_t i = 0; i < tensor->part_count; i++)
		if (tmt_node_child(tree, directory, tensor->parts[i].name))
			return NULL;
	TMT_FOR_CHILDREN(child, directory)
		if (child->file &&
		    tmt_layout_allows_part(tensor->layout, tmt_node_component(child)))
			return NULL;
	return directory;
}

static bool place(struct tmt_tree *tree, struct tmt_tensor *tensor, struct leaf *leaf,
		  bool keeps_plain_name)
{
	bool is_file = tmt_tensor_is_file(tensor);
	const struct tmt_file_ops *file = is_file ? &tmt_tensor_file_ops : NULL;
	struct tmt_node *node = is_file ? NULL : directory_to_share(tree, tensor, leaf);
	struct tmt_node *directory = TMT_TAKE(leaf->directory);
	struct tmt_error ignored;
	if (!node)
		node = keeps_plain_name ?
			       tmt_node_add(tree, directory, file, leaf->component, TMT_NO_SPAN) :
			       tmt_naming_add(tree, directory, file, leaf->component, tensor->name);
	if (!node)
		return false;
	node->record = (struct tmt_record){ .tensor = tensor, .role = TMT_TENSOR };
	for (size_t i = 0; !is_file && i < tensor->part_count; i++)
		if (!add_part(tree, node, tensor->parts[i]))
			return false;
	return !is_file || !tensor->attributes.bytes ||
	       tmt_mismatch_load(tree, node, &ignored) == 0;
}

static bool has_its_plain_name_free(const struct tmt_tree *tree, const struct leaf *leaf)
{
	return leaf->is_clean && !tmt_node_child(tree, leaf->directory, leaf->component) &&
	       !tmt_naming_is_reserved(tree, leaf->directory, leaf->component);
}

int tmt_build_tensors(struct tmt_tree *tree, struct tmt_error *err)
{
	const struct tmt_model *model = tree->container->model;
	size_t count = tree->tensor_count = tmt_model_count(model);
	TMT_AUTOFREE struct leaf *leaves = calloc(count + 1, sizeof(*leaves));
	bool ok = leaves;
	for (size_t i = 0; ok && i < count; i++)
		ok = make_directories(tree, tmt_model_at(model, i)->name, &leaves[i]);
	if (is_full(tree))
		tmt_log(TMT_WARNING,
			"%s: its names ask for more than %zu directories; beyond those, the rest of a name is one file name",
			tree->container->source->name, tmt_max_directories(count));
	for (size_t i = 0; ok && i < count; i++)
		if (has_its_plain_name_free(tree, &leaves[i]))
			ok = place(tree, tmt_model_at(model, i), &leaves[i], true);
	for (size_t i = 0; ok && i < count; i++)
		if (leaves[i].directory)
			ok = place(tree, tmt_model_at(model, i), &leaves[i], false);
	return ok ? 0 : tmt_fail_memory(err);
}
