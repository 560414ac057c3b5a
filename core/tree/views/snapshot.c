/* What the files below .as have in common: the part of the model that they show, and their modes.
 */
#include "format/format.h"
#include "model/transform/subdir.h"
#include "tree/times.h"
#include "tree/views/views.h"

mode_t tmt_view_mode(const struct tmt_tree *tree)
{
	return 0444 & ~tree->container->options.umask & tree->model_mode;
}

static void add_components(struct tmt_buffer *out, const struct tmt_node *directory)
{
	if (!tmt_node_parent(directory))
		return;
	add_components(out, tmt_node_parent(directory));
	struct tmt_span component = tmt_node_component(directory);
	bool is_spelled = tmt_span_has(component, '\0') || tmt_span_is(component, ".");
	tmt_buffer_add_span(out, is_spelled ? tmt_span_of(directory->entry.name) : component);
	tmt_buffer_add_byte(out, '/');
}

/* Also adds the path of the directory that the node's .as lies in. */
static int take_whole(const struct tmt_node *node, struct tmt_view_snapshot *out,
		      struct tmt_buffer *path, struct tmt_model_times *times, struct tmt_error *err)
{
	struct tmt_tree *tree = node->tree;
	TMT_EDIT_LOCKED(tree);
	tmt_access_update_locked(tree);
	*out = (struct tmt_view_snapshot){ NULL, tree->generation, tree->mtime,
					   tmt_view_mode(tree) };
	*times = tmt_times_of_model(tree);
	while (node && strcmp(node->entry.name, ".as") != 0)
		node = tmt_node_parent(node);
	const struct tmt_node *directory = node ? tmt_node_parent(node) : NULL;
	if (!directory || !tmt_node_is_attached(directory))
		return tmt_fail(err, ENOENT, "its directory has been removed");
	add_components(path, directory);
	out->model = tmt_live_model_snapshot(&tree->model);
	return out->model ? tmt_buffer_check(path, err) : tmt_fail_memory(err);
}

int tmt_view_take_snapshot(const struct tmt_node *node, struct tmt_view_snapshot *out,
			   struct tmt_error *err)
{
	TMT_BUFFER(path);
	struct tmt_model_times times;
	TMT_TRY(take_whole(node, out, &path, &times, err));
	if (path.len > 0) {
		TMT_AUTOMODEL struct tmt_model *whole = TMT_TAKE(out->model);
		TMT_TRY(tmt_model_below(
			whole, tmt_buffer_string(&path), node->tree->container->options.tree,
			tmt_format_global_attributes(whole->format), &out->model, err));
	}
	out->mtime = tmt_view_time(times, out->model);
	return 0;
}

void tmt_view_describe(struct tmt_node *node, uint64_t generation, struct tmt_entry *entry)
{
	/* An outdated view keeps its mode, since it may hold a private tensor that is now gone. */
	if (generation == node->tree->generation && !node->tree->mode_is_stale)
		node->permissions.mode = tmt_view_mode(node->tree);
	entry->status.st_mode = node->permissions.mode;
}
