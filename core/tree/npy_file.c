#include "tree/npy_file.h"

#include "catalog/as_dtype.h"
#include "format/export.h"
#include "format/npy_header.h"
#include "tree/npy_draft.h"

#include <fcntl.h>

struct tmt_npy_file {
	/* The tensor as it was. */
	uint32_t version;
	struct tmt_tensor *clone;
	struct tmt_tensor served;
	struct tmt_buffer header;
	struct tmt_arena arena;
	const char *why_not; /* if it cannot be served */

	atomic_bool is_written, is_dirty, has_failed;
	atomic_uint writers;
	pthread_mutex_t lock; /* for changing those, and for the draft; taken before any other */
	struct tmt_npy_draft draft;
};

static int describe(const struct tmt_node *shown, struct tmt_npy_file *file, struct tmt_error *err)
{
	struct tmt_tensor *served = &file->served;
	*served = *file->clone;
	if (tmt_npy_add_header_of(&file->header, &shown->record))
		return tmt_buffer_check(&file->header, err);
	TMT_TRY(tmt_tensor_as_numpy(served, shown->tree->container->options.verify, &file->arena,
				    err));
	tmt_npy_add_header(&file->header, served->parts->dtype, served->shape, served->rank);
	return tmt_buffer_check(&file->header, err);
}

bool tmt_npy_file_init(struct tmt_node *node)
{
	struct tmt_npy_file *file = node->npy = calloc(1, sizeof(*file));
	struct tmt_error err;
	if (!file)
		return false;
	pthread_mutex_init(&file->lock, NULL);
	tmt_npy_draft_init(&file->draft);
	file->version = node->shown->version;
	if (!(file->clone = tmt_tensor_clone(node->shown->record.tensor)))
		return false;
	int rc = describe(node->shown, file, &err);
	return rc == 0 ||
	       (rc != -ENOMEM && (file->why_not = tmt_arena_printf(&file->arena, "%s", err.text)));
}

static void npy_free(struct tmt_node *node)
{
	struct tmt_npy_file *file = node->npy;
	if (!file)
		return;
	tmt_npy_draft_free(&file->draft);
	pthread_mutex_destroy(&file->lock);
	tmt_arena_free(&file->arena);
	tmt_buffer_free(&file->header);
	free(file->clone);
	free(file);
}

bool tmt_npy_file_is_dirty(const struct tmt_node *node)
{
	return node->npy->is_dirty;
}

bool tmt_npy_file_is_current(const struct tmt_node *node)
{
	const struct tmt_npy_file *file = node->npy;
	return file->is_dirty || (file->version == node->shown->version && !file->has_failed &&
				  (!file->is_written || file->writers > 0));
}

static uint64_t npy_size(struct tmt_tree *tree, struct tmt_node *node)
{
	const struct tmt_npy_file *file = node->npy;
	if (file->is_written)
		return tmt_npy_draft_size(&file->draft, node->shown->file->size(tree, node->shown));
	return file->why_not ? 0 : file->header.len + file->served.parts->size;
}

/* Goes back to the committed tensor, or to nothing if that cannot be shown in place. */
static int start_over(struct tmt_handle *handle, struct tmt_error *err)
{
	TMT_BUFFER(header);
	pthread_mutex_lock(&handle->tree->lock);
	bool is_plain = tmt_npy_add_header_of(&header, &handle->node->shown->record);
	pthread_mutex_unlock(&handle->tree->lock);
	tmt_npy_draft_clear(&handle->node->npy->draft);
	TMT_TRY(tmt_buffer_check(&header, err));
	if (!is_plain)
		return tmt_fail(
			err, EPERM,
			"its values are worked out as they are read, so it can only be replaced as a whole");
	return tmt_npy_draft_write(&handle->node->npy->draft, handle->inner,
				   tmt_buffer_span(&header), 0, err);
}

static void roll_back(struct tmt_handle *handle, int failure)
{
	struct tmt_npy_file *file = handle->node->npy;
	struct tmt_error ignored;
	tmt_npy_draft_discard(handle->inner);
	start_over(handle, &ignored);
	handle->writer = (struct tmt_writer){ .failure = failure };
	file->has_failed = true;
	file->is_dirty = false;
	tmt_tree_tell_of_content(handle->tree, handle->node->shown);
}

static int changed(struct tmt_handle *handle, bool is_write, int rc)
{
	if (rc < 0) {
		roll_back(handle, rc);
		return rc;
	}
	handle->node->npy->is_dirty = true;
	handle->writer.has_changed = true;
	handle->writer.has_written |= is_write;
	return 0;
}

static int check_replaceable(const struct tmt_handle *handle, struct tmt_error *err)
{
	const struct tmt_node *shown = handle->node->shown;
	TMT_LOCKED(&handle->tree->lock);
	if (!shown->file)
		return tmt_fail(err, EPERM, "it is a tensor of several parts; remove it first");
	/* The kernel then looks the name up again. */
	return shown->parent ? 0 : -ESTALE;
}

static int open_for_writing(struct tmt_handle *handle, bool empties, struct tmt_error *err)
{
	struct tmt_npy_file *file = handle->node->npy;
	TMT_TRY(check_replaceable(handle, err));
	TMT_TRY(tmt_handle_open_inner(handle, handle->node->shown, O_RDWR, err));
	if (empties)
		TMT_TRY(changed(handle, false,
				tmt_npy_draft_resize(&file->draft, handle->inner, 0, err)));
	else if (file->writers == 0)
		TMT_TRY(start_over(handle, err));
	file->writers++;
	file->is_written = handle->has_edit = true;
	return 0;
}

static int npy_open(struct tmt_handle *handle, int flags, bool is_new, struct tmt_error *err)
{
	struct tmt_npy_file *file = handle->node->npy;
	const struct tmt_container *container = handle->tree->container;
	TMT_LOCKED(&file->lock);
	if (handle->is_writable)
		return open_for_writing(handle, is_new || flags & O_TRUNC, err);
	if (file->is_written)
		return tmt_handle_open_inner(handle, handle->node->shown, O_RDONLY, err);
	if (file->why_not)
		return tmt_fail(err, ENOTSUP, "NumPy cannot hold it: %s", file->why_not);
	return tmt_export_tensor_open(container->runtime, tmt_buffer_span(&file->header),
				      &file->served, container->options.verify, &handle->stream,
				      err);
}

static void npy_close(struct tmt_handle *handle)
{
	struct tmt_npy_file *file = handle->node->npy;
	TMT_LOCKED(&file->lock);
	if (handle->has_edit && --file->writers == 0 && file->is_dirty)
		roll_back(handle, 0);
}

static int npy_read(struct tmt_handle *handle, size_t len, uint64_t offset, struct tmt_reading *out,
		    struct tmt_error *err)
{
	struct tmt_npy_file *file = handle->node->npy;
	if (!file->is_written)
		return tmt_handle_read_stream(handle, len, offset, out, err);
	TMT_LOCKED(&file->lock);
	if (!handle->inner)
		TMT_TRY(tmt_handle_open_inner(handle, handle->node->shown, O_RDONLY, err));
	return tmt_npy_draft_read(&file->draft, handle->inner, len, offset, out, err);
}

static int npy_write(struct tmt_handle *handle, struct tmt_span bytes, uint64_t offset,
		     struct tmt_error *err)
{
	struct tmt_npy_file *file = handle->node->npy;
	TMT_LOCKED(&file->lock);
	TMT_TRY(handle->writer.failure);
	if (offset == TMT_APPEND)
		offset = tmt_npy_draft_size(&file->draft, tmt_content_size(handle->inner->content));
	return changed(handle, true,
		       tmt_npy_draft_write(&file->draft, handle->inner, bytes, offset, err));
}

static int npy_resize(struct tmt_handle *handle, uint64_t size, struct tmt_error *err)
{
	struct tmt_npy_file *file = handle->node->npy;
	TMT_LOCKED(&file->lock);
	TMT_TRY(handle->writer.failure);
	return changed(handle, false, tmt_npy_draft_resize(&file->draft, handle->inner, size, err));
}

static int npy_commit(struct tmt_handle *handle, enum tmt_occasion occasion, struct tmt_error *err)
{
	struct tmt_npy_file *file = handle->node->npy;
	TMT_LOCKED(&file->lock);
	if (!tmt_writer_commits_at(&handle->writer, occasion))
		return occasion == TMT_AT_RELEASE ? 0 : handle->writer.failure;
	/* An empty file is no array, so with nothing written the tensor stays as it was. */
	if (!handle->is_writable || !file->is_dirty || file->draft.header.len == 0)
		return 0;
	int rc = tmt_npy_draft_commit(&file->draft, handle->inner, err);
	if (rc < 0)
		return changed(handle, false, rc);
	file->is_dirty = false;
	handle->writer.has_changed = handle->writer.has_written = false;
	tmt_tree_tell_of_content(handle->tree, handle->node->shown);
	return 0;
}

static void npy_discard(struct tmt_handle *handle)
{
	TMT_LOCKED(&handle->node->npy->lock);
	if (handle->writer.has_changed)
		roll_back(handle, -EIO);
}

const struct tmt_file_ops tmt_npy_file_ops = {
	.size = npy_size,
	.open = npy_open,
	.read = npy_read,
	.close = npy_close,
	.free = npy_free,
	.write = npy_write,
	.resize = npy_resize,
	.commit = npy_commit,
	.discard = npy_discard,
};
