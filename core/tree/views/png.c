/* .as/png, which has a heat map of each tensor. A file shows its target as that was when the node
 * was made, and is drawn by its first read. */
#include "model/picture/png.h"
#include "tree/handle.h"
#include "tree/views/per_tensor.h"
#include "tree/views/views.h"

struct png_node {
	struct tmt_node node;
	uint32_t version; /* of the target */
	const struct tmt_tensor *tensor;
	uint64_t size; /* 0 if it cannot be drawn */
	/* Made by the first open, under the tree lock. Later ones find the picture in the cache. */
	struct tmt_stream *stream;
};

static struct png_node *as_png(const struct tmt_node *node)
{
	return (struct png_node *)node;
}

static bool png_init(struct tmt_node *node)
{
	struct png_node *file = as_png(node);
	struct tmt_error ignored;
	file->version = tmt_as_tensor_node(node->target)->version;
	file->tensor = tmt_tensor_ref(tmt_record_of(node->target)->tensor);
	if (tmt_png_check(file->tensor, &ignored) == 0)
		file->size = tmt_png_size(file->tensor);
	return true;
}

static bool png_is_current(const struct tmt_node *node)
{
	return as_png(node)->version == tmt_as_tensor_node(node->target)->version;
}

static void png_describe(struct tmt_node *node, struct tmt_entry *entry)
{
	tmt_per_tensor_describe_file(node, entry);
	entry->status.st_mode &= 0444;
	entry->status.st_size = (off_t)as_png(node)->size;
}

static int png_open(struct tmt_handle *handle, int flags, bool is_new, struct tmt_error *err)
{
	struct png_node *file = as_png(handle->node);
	const struct tmt_container *container = handle->node->tree->container;
	TMT_AUTOSTREAM struct tmt_stream *fresh = NULL;
	TMT_TRY(tmt_png_open(container->runtime, file->tensor, container->options.verify, &fresh,
			     err));
	TMT_TREE_LOCKED(handle->node->tree);
	if (!file->stream)
		file->stream = TMT_TAKE(fresh);
	handle->stream = tmt_stream_ref(file->stream);
	return 0;
}

static void png_release(struct tmt_node *node)
{
	struct tmt_tensor_node *target = tmt_as_tensor_node(node->target);
	if (target->png_file == node)
		target->png_file = NULL;
}

static void png_free(struct tmt_node *node)
{
	tmt_stream_unref(as_png(node)->stream);
	tmt_tensor_unref(as_png(node)->tensor);
}

static const struct tmt_node_kind file_kind = {
	.size = sizeof(struct png_node),
	.file = &(const struct tmt_file_ops){ .open = png_open },
	.has_derived_permissions = true,
	.describe = png_describe,
	.release = png_release,
	.free = png_free,
};

static const struct tmt_directory_ops operations = {
	.look_up = tmt_per_tensor_look_up,
	.next = tmt_per_tensor_next,
};

static const struct tmt_per_tensor_view view = {
	.directory_kind = { TMT_PER_TENSOR_DIRECTORY, .directory = &operations,
			    .has_derived_permissions = true },
	.file_kind = &file_kind,
	.suffix = ".png",
	.number = 1,
	.file_at = offsetof(struct tmt_tensor_node, png_file),
	.directory_at = offsetof(struct tmt_tensor_node, png_directory),
	.init = png_init,
	.is_current = png_is_current,
};

bool tmt_png_build(struct tmt_node *parent, struct tmt_node *of)
{
	return tmt_per_tensor_build(&view, parent, of);
}
