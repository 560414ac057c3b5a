/* A node here shows one state of the model for as long as it lives. That takes only a copy of the
 * tensors' descriptions, since committed bytes never change. */
#include "tree/views/as.h"

#include "base/log.h"
#include "format/export.h"
#include "model/wanted.h"
#include "tree/access.h"
#include "tree/type_mismatch.h"

static const struct view_kind {
	const char *name;
	const struct tmt_format *format;
} kinds[] = {
	{ "model.safetensors", &tmt_format_safetensors },
	{ "model.gguf", &tmt_format_gguf },
};

/* Made when the node is first looked at. */
struct tmt_model_view {
	uint64_t generation;
	bool is_ready;
	struct tmt_model *snapshot; /* NULL in a tree that cannot change */
	struct tmt_buffer clones;   /* struct tmt_tensor *, which the snapshot borrows from */
	struct tmt_stream *stream;  /* NULL if the format cannot hold the model */
	int failure;
	struct tmt_error why;
};

static int add_to_snapshot(struct tmt_model_view *view, const struct tmt_record *record,
			   struct tmt_error *err)
{
	const struct tmt_tensor *tensor = record->tensor;
	if (record->is_owned) {
		struct tmt_tensor **clone =
			tmt_buffer_extend(&view->clones, sizeof(struct tmt_tensor *));
		if (!clone || !(tensor = *clone = tmt_tensor_copy(tensor)))
			return tmt_fail_memory(err);
	}
	tmt_buffer_add(&view->snapshot->tensors, tensor, sizeof(*tensor));
	return tmt_buffer_check(&view->snapshot->tensors, err);
}

static int take_snapshot(const struct tmt_tree *tree, struct tmt_model_view *view,
			 struct tmt_error *err)
{
	struct tmt_model *snapshot = view->snapshot = tmt_model_new();
	if (!snapshot)
		return tmt_fail_memory(err);
	snapshot->format = tree->container->model->format;
	snapshot->attribute_types = tree->container->model->attribute_types;
	if (tree->attributes.bytes &&
	    !(snapshot->attributes = tmt_arena_copy(&snapshot->arena, tree->attributes)).bytes)
		return tmt_fail_memory(err);

	/* From the oldest node on, which keeps the container's order. */
	const struct tmt_node *node = tree->root;
	for (; node; node = node->previous)
		if (node->record.role == TMT_TENSOR)
			TMT_TRY(add_to_snapshot(view, &node->record, err));
	return 0;
}

/* Needs no lock. */
static int open_stream(const struct tmt_container *container, const char *name,
		       struct tmt_model_view *view)
{
	const struct tmt_model *model = view->snapshot ?: container->model;
	const struct view_kind *kind = kinds;
	while (strcmp(kind->name, name) != 0)
		kind++;
	for (size_t i = 0; i < tmt_model_count(model); i++)
		TMT_TRY(tmt_wanted_check(tmt_model_at(model, i), &view->why));
	return tmt_export_open(kind->format, container->runtime, model, container->options.verify,
			       &view->stream, &view->why);
}

static void start_view(struct tmt_tree *tree, struct tmt_node *node)
{
	struct tmt_model_view *view = node->model = calloc(1, sizeof(*view));
	if (!view)
		return;
	view->generation = tree->generation;
	node->mtime = node->ctime = tree->mtime;
	if (tmt_mismatch_check(tree, &view->why) < 0)
		view->failure = -ENOTSUP;
	else if (tmt_tree_is_writable(tree))
		view->failure = take_snapshot(tree, view, &view->why);
}

/* Making the header of a large model takes a while, so the tree's lock is let go meanwhile. */
static void finish_view(struct tmt_tree *tree, struct tmt_node *node)
{
	struct tmt_model_view *view = node->model;
	tmt_tree_lock_generating(tree);
	if (!view->is_ready && !view->failure) {
		pthread_mutex_unlock(&tree->lock);
		int rc = open_stream(tree->container, node->name, view);
		pthread_mutex_lock(&tree->lock);
		view->failure = rc;
	}
	view->is_ready = true;
	pthread_mutex_unlock(&tree->generating);
}

static uint64_t model_size(struct tmt_tree *tree, struct tmt_node *node)
{
	if (!node->model)
		start_view(tree, node);
	if (!node->model)
		return 0;
	/* An outdated view keeps its mode, since it may hold a private tensor that is now gone. */
	if (node->model->generation == tree->generation)
		node->identity.mode =
			0444 & ~tree->container->options.umask & tmt_access_model_mode(tree);
	if (!node->model->is_ready)
		finish_view(tree, node);
	return node->model->stream ? node->model->stream->size : 0;
}

static int model_open(struct tmt_handle *handle, int flags, bool is_new, struct tmt_error *err)
{
	const struct tmt_container *container = handle->tree->container;
	TMT_LOCKED(&handle->tree->lock);
	const struct tmt_model_view *view = handle->node->model;
	if (!view || !view->is_ready)
		return tmt_fail_memory(err);
	if (view->failure)
		return tmt_fail(err, -view->failure, "%s", view->why.text);
	if (container->model->skipped.len > 0)
		tmt_log(TMT_WARNING,
			"%s: .as/%s lacks the entries that are skipped; .meta/index.json names them",
			container->source->name, handle->node->name);
	handle->stream = tmt_stream_ref(view->stream);
	return 0;
}

static void model_free(struct tmt_node *node)
{
	struct tmt_model_view *view = node->model;
	if (!view)
		return;
	tmt_stream_unref(view->stream);
	tmt_model_unref(view->snapshot);
	for (size_t i = 0; i < TMT_ITEM_COUNT(&view->clones, struct tmt_tensor *); i++)
		free(TMT_ITEMS(&view->clones, struct tmt_tensor *)[i]);
	tmt_buffer_free(&view->clones);
	free(view);
}

static const struct tmt_file_ops model_ops = {
	.size = model_size,
	.open = model_open,
	.read = tmt_handle_read_stream,
	.free = model_free,
};

static int refresh(struct tmt_tree *tree, struct tmt_node *old)
{
	if (!old->model ||
	    (old->model->generation == tree->generation && old->model->failure != -ENOMEM))
		return 0;
	struct tmt_node *node = tmt_node_new(tree, TMT_AREA_META, &model_ops);
	if (!node)
		return -ENOMEM;
	if (!(node->name = strdup(old->name))) {
		tmt_node_unref(tree, node, 1);
		return -ENOMEM;
	}
	uint64_t cookie = old->cookie;
	tmt_node_remove(tree, old);
	tmt_node_attach(tree, tree->views_directory, node, cookie);
	return 0;
}

int tmt_views_refresh(struct tmt_tree *tree)
{
	for (size_t i = 0; i < TMT_COUNT(kinds); i++)
		TMT_TRY(refresh(tree, tmt_node_child(tree, tree->views_directory,
						     tmt_span_of(kinds[i].name))));
	return 0;
}

int tmt_views_build(struct tmt_tree *tree, struct tmt_error *err)
{
	struct tmt_node *views = tree->views_directory = tmt_node_add_unlisted(tree, ".as");
	struct tmt_node *npy =
		views ? tmt_node_add(tree, views, NULL, TMT_SPAN("npy"), TMT_NO_SPAN) : NULL;
	if (!npy)
		return tmt_fail_memory(err);
	npy->area = TMT_AREA_NPY;
	npy->shown = tree->root;
	tree->root->references++;
	for (size_t i = 0; i < TMT_COUNT(kinds); i++)
		if (!tmt_node_add(tree, views, &model_ops, tmt_span_of(kinds[i].name), TMT_NO_SPAN))
			return tmt_fail_memory(err);
	return 0;
}
