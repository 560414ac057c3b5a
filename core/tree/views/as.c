/* The .as directory, and those of its views that show all tensors below its parent as one file. */
#include "base/log.h"
#include "format/export.h"
#include "format/flat/flat.h"
#include "model/wanted.h"
#include "tree/handle.h"
#include "tree/tensor_node.h"
#include "tree/views/views.h"

#include <stdio.h>

/* A file that shows a whole model. */
struct view {
	const char *name;
	const struct tmt_format *format;
	/* As tmt_export_open(), which gets `format`. */
	int (*open)(const struct tmt_format *format, struct tmt_runtime *runtime,
		    const struct tmt_model *model, bool verify, struct tmt_stream **out,
		    struct tmt_error *err);
};

static int open_flat_data(const struct tmt_format *unused, struct tmt_runtime *runtime,
			  const struct tmt_model *model, bool verify, struct tmt_stream **out,
			  struct tmt_error *err)
{
	return tmt_flat_open_data(runtime, model, verify, out, err);
}

static int open_flat_header(const struct tmt_format *unused, struct tmt_runtime *runtime,
			    const struct tmt_model *model, bool verify, struct tmt_stream **out,
			    struct tmt_error *err)
{
	return tmt_flat_open_header(runtime, model, out, err);
}

static const struct view views[] = {
	{ "model.safetensors", &tmt_format_safetensors, tmt_export_open },
	{ "model.gguf", &tmt_format_gguf, tmt_export_open },
	{ "model.bin", NULL, open_flat_data },
	{ "model.h", NULL, open_flat_header },
};

/* Shows one snapshot for as long as it lives. After a change, another node takes its name. */
struct view_node {
	struct tmt_node node;
	const struct view *view;
	atomic_bool is_ready; /* the rest is set when the node is first looked at */
	struct tmt_view_snapshot snapshot;
	struct tmt_stream *stream; /* NULL if the format cannot hold the model */
	int failure;
	struct tmt_error why;
};

static int open_stream(struct view_node *file, struct tmt_error *err)
{
	const struct tmt_container *container = file->node.tree->container;
	TMT_TRY(tmt_view_take_snapshot(&file->node, &file->snapshot, err));
	TMT_FOR_TENSORS(tensor, file->snapshot.model)
		TMT_TRY(tmt_wanted_check(tensor, err));
	return file->view->open(file->view->format, container->runtime, file->snapshot.model,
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
	file->failure = open_stream(file, &file->why);
	TMT_TREE_LOCKED(node->tree);
	node->mtime = node->ctime = file->snapshot.mtime;
	node->permissions.mode = file->snapshot.mode;
	file->is_ready = true;
}

static void view_describe(struct tmt_node *node, struct tmt_entry *entry)
{
	const struct view_node *file = (struct view_node *)node;
	tmt_view_describe(node, file->snapshot.generation, entry);
	entry->status.st_size = file->stream ? (off_t)file->stream->size : 0;
	entry->is_volatile = true;
}

static int view_open(struct tmt_handle *handle, int flags, bool is_new, struct tmt_error *err)
{
	const struct view_node *file = (struct view_node *)handle->node;
	if (file->failure)
		return tmt_fail(err, -file->failure, "%s", file->why.text);
	if (file->snapshot.model->skipped.len > 0)
		tmt_log(TMT_WARNING,
			"%s: .as/%s lacks the entries that are skipped; .meta/index.json names them",
			handle->node->tree->container->source->name, file->view->name);
	handle->stream = tmt_stream_ref(file->stream);
	return 0;
}

static void view_free(struct tmt_node *node)
{
	tmt_stream_unref(((struct view_node *)node)->stream);
	tmt_model_unref(((struct view_node *)node)->snapshot.model);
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
static bool add_view(struct tmt_node *directory, const struct view *view, uint64_t cookie)
{
	struct tmt_node *node = tmt_node_add(directory, &view_kind, view->name, cookie == 0);
	if (node)
		((struct view_node *)node)->view = view;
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
		    (file->snapshot.generation != child->tree->generation ||
		     file->failure == -ENOMEM))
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
		if (!add_view(*directory, old->view, old->node.cookie)) {
			tmt_node_attach(*directory, &old->node, old->node.cookie);
			return -ENOMEM;
		}
		tmt_node_unref(&old->node, 1);
	}
	return 0;
}

static void as_release(struct tmt_node *node)
{
	tmt_node_remove_children(node, NULL);
}

static const struct tmt_node_kind as_kind = {
	.size = sizeof(struct tmt_node),
	.directory = &(const struct tmt_directory_ops){ .enter = replace_outdated },
	.release = as_release,
};

bool tmt_as_build(struct tmt_node *of)
{
	struct tmt_node *directory = tmt_node_add(of, &as_kind, ".as", false);
	bool ok = directory && tmt_npy_build(directory, of) && tmt_png_build(directory, of) &&
		  tmt_hf_build(directory);
	TMT_FOR_ARRAY(view, views)
		ok = ok && add_view(directory, view, 0);
	if (ok)
		directory->permissions.mode &= 0555;
	else if (directory)
		tmt_node_remove(directory);
	return ok;
}

int tmt_as_provide(struct tmt_node *directory, struct tmt_span name)
{
	if (!tmt_span_is(name, ".as") || directory == directory->tree->root)
		return 0;
	TMT_EDIT_LOCKED(directory->tree);
	TMT_TREE_LOCKED(directory->tree);
	bool is_needed = !tmt_node_child(directory, name) && tmt_node_is_attached(directory) &&
			 tmt_record_of(directory)->role != TMT_TENSOR;
	return !is_needed || tmt_as_build(directory) ? 0 : -ENOMEM;
}
