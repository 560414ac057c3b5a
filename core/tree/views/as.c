/* The .as directory. It shows the whole model as one file in each format that has a writer. */
#include "base/log.h"
#include "format/export.h"
#include "model/wanted.h"
#include "tree/handle.h"
#include "tree/views/views.h"

#include <stdio.h>

/* Shows one snapshot for as long as it lives. After a change, another node takes its name. */
struct view_node {
	struct tmt_node node;
	const struct tmt_format *format;
	atomic_bool is_ready; /* the rest is set when the node is first looked at */
	uint64_t generation;
	struct tmt_model *snapshot;
	struct tmt_stream *stream; /* NULL if the format cannot hold the model */
	int failure;
	struct tmt_error why;
};

static mode_t current_mode(const struct tmt_tree *tree)
{
	return 0444 & ~tree->container->options.umask & tree->model_mode;
}

static void take_snapshot(struct view_node *file)
{
	struct tmt_tree *tree = file->node.tree;
	TMT_EDIT_LOCKED(tree);
	file->snapshot = tmt_live_model_snapshot(&tree->model);
	tmt_access_update_locked(tree);
	TMT_TREE_LOCKED(tree);
	file->generation = tree->generation;
	file->node.mtime = file->node.ctime = tree->mtime;
	file->node.permissions.mode = current_mode(tree);
}

static int open_stream(struct view_node *file, struct tmt_error *err)
{
	const struct tmt_container *container = file->node.tree->container;
	if (!file->snapshot)
		return tmt_fail_memory(err);
	TMT_FOR_TENSORS(tensor, file->snapshot)
		TMT_TRY(tmt_wanted_check(tensor, err));
	return tmt_export_open(file->format, container->runtime, file->snapshot,
			       container->options.verify, &file->stream, err);
}

static void view_prepare(struct tmt_node *node)
{
	struct view_node *file = (struct view_node *)node;
	tmt_access_update(node->tree);
	if (file->is_ready)
		return;
	TMT_GENERATOR_LOCKED(node->tree);
	if (file->is_ready)
		return;
	take_snapshot(file);
	file->failure = open_stream(file, &file->why);
	file->is_ready = true;
}

static void view_describe(struct tmt_node *node, struct tmt_entry *entry)
{
	const struct view_node *file = (struct view_node *)node;
	/* An outdated view keeps its mode, since it may hold a private tensor that is now gone. */
	if (file->generation == node->tree->generation && !node->tree->mode_is_stale)
		node->permissions.mode = current_mode(node->tree);
	entry->status.st_mode = node->permissions.mode;
	entry->status.st_size = file->stream ? (off_t)file->stream->size : 0;
	entry->is_volatile = true;
}

static int view_open(struct tmt_handle *handle, int flags, bool is_new, struct tmt_error *err)
{
	const struct view_node *file = (struct view_node *)handle->node;
	if (file->failure)
		return tmt_fail(err, -file->failure, "%s", file->why.text);
	if (file->snapshot->skipped.len > 0)
		tmt_log(TMT_WARNING,
			"%s: .as/%s lacks the entries that are skipped; .meta/index.json names them",
			handle->node->tree->container->source->name, handle->node->entry.name);
	handle->stream = tmt_stream_ref(file->stream);
	return 0;
}

static void view_free(struct tmt_node *node)
{
	tmt_stream_unref(((struct view_node *)node)->stream);
	tmt_model_unref(((struct view_node *)node)->snapshot);
}

static const struct tmt_node_kind view_kind = {
	.size = sizeof(struct view_node),
	.file = &(const struct tmt_file_ops){ .open = view_open },
	.has_derived_permissions = true,
	.prepare = view_prepare,
	.describe = view_describe,
	.free = view_free,
};

/* With a cookie, the view takes that place in the listing. */
static bool add_view(struct tmt_node *directory, const struct tmt_format *format, uint64_t cookie)
{
	char name[NAME_MAX + 1];
	snprintf(name, sizeof(name), "model%s", format->extension);
	struct tmt_node *node = tmt_node_add(directory, &view_kind, name, cookie == 0);
	if (node)
		((struct view_node *)node)->format = format;
	if (node && cookie)
		tmt_node_list(node, cookie);
	return node;
}

/* Needs either lock. */
static struct view_node *find_outdated(const struct tmt_node *directory)
{
	TMT_FOR_CHILDREN(child, directory) {
		struct view_node *file = (struct view_node *)child;
		if (child->kind == &view_kind && file->is_ready &&
		    (file->generation != child->tree->generation || file->failure == -ENOMEM))
			return file;
	}
	return NULL;
}

static bool has_outdated(const struct tmt_node *directory)
{
	TMT_TREE_LOCKED(directory->tree);
	return find_outdated(directory);
}

static int replace_outdated(struct tmt_node **directory)
{
	if (!has_outdated(*directory))
		return 0;
	TMT_EDIT_LOCKED((*directory)->tree);
	TMT_TREE_LOCKED((*directory)->tree);
	for (struct view_node *old; (old = find_outdated(*directory));) {
		tmt_node_detach(&old->node);
		if (!add_view(*directory, old->format, old->node.cookie)) {
			tmt_node_attach(*directory, &old->node, old->node.cookie);
			return -ENOMEM;
		}
		tmt_node_unref(&old->node, 1);
	}
	return 0;
}

static const struct tmt_node_kind as_kind = {
	.size = sizeof(struct tmt_node),
	.directory = &(const struct tmt_directory_ops){ .enter = replace_outdated },
};

bool tmt_as_build(struct tmt_tree *tree)
{
	struct tmt_node *directory = tmt_node_add(tree->root, &as_kind, ".as", false);
	if (!directory || !tmt_npy_build(directory))
		return false;
	directory->permissions.mode &= 0555;
	for (size_t i = 0; tmt_format_writable(i); i++)
		if (!add_view(directory, tmt_format_writable(i), 0))
			return false;
	return true;
}
