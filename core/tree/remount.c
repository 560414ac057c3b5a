#include "tree/remount.h"

int tmt_remount_check_path(struct tmt_place place, struct tmt_error *err)
{
	const struct tmt_container *container = place.directory->tree->container;
	struct tmt_span prefix = container->model->prefix;
	bool splits_dots = container->options.tree;
	if (splits_dots && strchr(place.name, '.'))
		return tmt_fail(
			err, EINVAL,
			"under -o tree a dot makes a directory, so no file can be called '%s'",
			TMT_SHOW(tmt_span_of(place.name)));
	for (struct tmt_span above = { prefix.bytes, 0 }; above.len < prefix.len; above.len++) {
		char next = prefix.bytes[above.len];
		if ((next == '/' || (next == '.' && splits_dots)) &&
		    tmt_container_has(container, above))
			return tmt_fail(err, ENOTDIR, "subdir leads through the tensor '%s'",
					TMT_SHOW(above));
	}
	return 0;
}

int tmt_remount_check_directories(struct tmt_tree *tree, size_t added, struct tmt_error *err)
{
	size_t tensors = tree->model.tensor_count + added;
	TMT_TREE_LOCKED(tree);
	if (tree->directory_count > tmt_max_directories(tensors))
		return tmt_fail(err, ENOSPC, "%zu tensors can have at most %zu directories",
				tensors, tmt_max_directories(tensors));
	return 0;
}
