#include "tree/views/npy_file.h"

#include "base/interrupt.h"
#include "format/export.h"
#include "format/numpy/header.h"
#include "model/transform/as_dtype.h"
#include "tree/tensor_file.h"
#include "tree/views/npy_draft.h"
#include "tree/views/per_tensor.h"

#include <fcntl.h>

struct npy_node {
	struct tmt_node node;
	/* The target as it was when this node was made. */
	uint32_t version;
	const struct tmt_tensor *original;
	struct tmt_tensor served;
	struct tmt_buffer header;
	struct tmt_arena arena;
	const char *refusal; /* if it cannot be served */

	atomic_bool is_written, is_dirty, has_failed;
	atomic_uint writers;
	pthread_mutex_t lock; /* held to change those four, and to use the rest */
	struct tmt_npy_draft draft;
	bool must_be_whole; /* the save replaces a tensor, so a partial one is dropped */
	/* Closed with only a header, as NumPy's open_memmap() does before it opens it again. The
	 * tensor is as it was, and the node has a reference to itself. */
	atomic_bool is_suspended;
};

static struct npy_node *as_npy(const struct tmt_node *node)
{
	return (struct npy_node *)node;
}

static struct tmt_tensor_node *tensor_of(const struct tmt_node *node)
{
	return (struct tmt_tensor_node *)node->target;
}

#define NPY_LOCKED(file, err)                                                                      \
	TMT_LOCK_RANK(TMT_RANK_NPY_FILE);                                                          \
	TMT_TRY_LOCKED(&(file)->lock, (err))

static int make_header(const struct tmt_node *target, struct npy_node *file, struct tmt_error *err)
{
	struct tmt_tensor *served = &file->served;
	*served = *file->original;
	if (tmt_npy_add_header_of(&file->header, tmt_record_of(target)))
		return tmt_buffer_check(&file->header, err);
	TMT_TRY(tmt_tensor_as_numpy(served, target->tree->container->options.verify, &file->arena,
				    err));
	tmt_npy_add_header(&file->header, served->parts->dtype, served->shape, served->rank);
	return tmt_buffer_check(&file->header, err);
}

bool tmt_npy_file_init(struct tmt_node *node)
{
	struct npy_node *file = as_npy(node);
	struct tmt_error err;
	pthread_mutex_init(&file->lock, NULL);
	file->draft.staging = -1;
	file->version = tensor_of(node)->version;
	file->original = tmt_tensor_ref(tmt_record_of(node->target)->tensor);
	int rc = make_header(node->target, file, &err);
	return rc == 0 ||
	       (rc != -ENOMEM && (file->refusal = tmt_arena_printf(&file->arena, "%s", err.text)));
}

static void npy_free(struct tmt_node *node)
{
	struct npy_node *file = as_npy(node);
	tmt_npy_draft_clear(&file->draft);
	pthread_mutex_destroy(&file->lock);
	tmt_arena_free(&file->arena);
	tmt_buffer_free(&file->header);
	tmt_tensor_unref(file->original);
}

bool tmt_npy_file_is_dirty(const struct tmt_node *node)
{
	return as_npy(node)->is_dirty;
}

bool tmt_npy_file_is_current(const struct tmt_node *node)
{
	const struct npy_node *file = as_npy(node);
	if (file->is_suspended)
		return file->version == tensor_of(node)->version;
	return file->is_dirty || (file->version == tensor_of(node)->version && !file->has_failed &&
				  (!file->is_written || file->writers > 0));
}

bool tmt_npy_save_is_unfinished(const struct tmt_node *target)
{
	TMT_TREE_LOCKED(target->tree);
	const struct tmt_node *node = tmt_as_tensor_node(target)->npy_file;
	return node && as_npy(node)->is_suspended && tmt_npy_file_is_current(node);
}

static void npy_describe(struct tmt_node *node, struct tmt_entry *entry)
{
	const struct npy_node *file = as_npy(node);
	const struct tmt_node *target = node->target;
	struct stat *status = &entry->status;
	if (file->is_written)
		status->st_size =
			(off_t)tmt_npy_draft_size(&file->draft, tmt_tensor_file_size(target));
	else if (!file->refusal)
		status->st_size = (off_t)(file->header.len + file->served.parts->size);
	tmt_per_tensor_describe_file(node, entry);
}

static void npy_release(struct tmt_node *node)
{
	struct tmt_tensor_node *target = tensor_of(node);
	if (target->npy_file == node)
		target->npy_file = NULL;
}

static bool add_current_header(struct tmt_buffer *out, const struct tmt_node *target)
{
	TMT_TREE_LOCKED(target->tree);
	return tmt_npy_add_header_of(out, tmt_record_of(target));
}

/* Goes back to the committed tensor, or to nothing if that cannot be shown in place. */
static int reset_draft(struct tmt_handle *handle, struct tmt_error *err)
{
	TMT_BUFFER(header);
	bool is_plain = add_current_header(&header, handle->node->target);
	tmt_npy_draft_clear(&as_npy(handle->node)->draft);
	TMT_TRY(tmt_buffer_check(&header, err));
	if (!is_plain)
		return tmt_fail(
			err, EPERM,
			"its values are worked out as they are read, so it can only be replaced as a whole");
	return tmt_npy_draft_write(&as_npy(handle->node)->draft, handle->inner,
				   tmt_buffer_span(&header), 0, err);
}

static void roll_back(struct tmt_handle *handle, int failure)
{
	struct npy_node *file = as_npy(handle->node);
	struct tmt_error ignored;
	tmt_npy_draft_discard(handle->inner);
	tensor_of(handle->node)->is_being_saved = false;
	reset_draft(handle, &ignored);
	handle->writer = (struct tmt_writer){ .failure = failure };
	file->has_failed = true;
	file->is_dirty = false;
	tmt_tree_notify(handle->node->target, NULL);
}

/* Call it before a change, so that no other commit can take part of the save. */
static int check_change(struct tmt_handle *handle)
{
	TMT_TRY(handle->writer.failure);
	tensor_of(handle->node)->is_being_saved = as_npy(handle->node)->must_be_whole;
	return 0;
}

static int changed(struct tmt_handle *handle, bool is_write, int rc)
{
	if (rc < 0) {
		roll_back(handle, rc);
		return rc;
	}
	as_npy(handle->node)->is_dirty = true;
	handle->writer.has_changed = true;
	handle->writer.has_written |= is_write;
	TMT_TREE_LOCKED(handle->node->tree);
	tmt_node_touch(handle->node, true);
	return 0;
}

static void suspend_save(struct tmt_handle *handle)
{
	struct tmt_node *node = handle->node;
	tmt_npy_draft_discard(handle->inner);
	tensor_of(node)->is_being_saved = false;
	as_npy(node)->draft.is_direct = false;
	tmt_tree_notify(node->target, NULL);
	TMT_TREE_LOCKED(node->tree);
	as_npy(node)->version = tensor_of(node)->version;
	as_npy(node)->is_suspended = true;
	node->references++;
}

static void resume_save(struct tmt_handle *handle)
{
	TMT_TREE_LOCKED(handle->node->tree);
	as_npy(handle->node)->draft.is_direct = true;
	as_npy(handle->node)->is_suspended = false;
	tmt_node_unref(handle->node, 1);
}

/* Whether it would replace a tensor by more or less data than its header declares. */
static bool is_incomplete(const struct tmt_handle *handle)
{
	const struct npy_node *file = as_npy(handle->node);
	return file->must_be_whole && file->draft.is_direct &&
	       tmt_content_size(handle->inner->content) != tmt_npy_draft_declared(&file->draft);
}

static int fail_incomplete(const struct tmt_handle *handle, struct tmt_error *err)
{
	return tmt_fail(err, EINVAL,
			"it has %" PRIu64 " bytes of data, but its header declares %" PRIu64
			", so the tensor stays as it was",
			tmt_content_size(handle->inner->content),
			tmt_npy_draft_declared(&as_npy(handle->node)->draft));
}

static int check_replaceable(const struct tmt_handle *handle, struct tmt_error *err)
{
	const struct tmt_node *target = handle->node->target;
	TMT_TREE_LOCKED(handle->node->tree);
	if (!target->kind->file)
		return tmt_fail(err, EPERM, "it is a tensor of several parts; remove it first");
	/* ESTALE makes the kernel look the name up again. */
	return target->entry.parent ? 0 : -ESTALE;
}

/* A new tensor may be saved in several opens, each of which adds to what is stored. */
static bool replaces_tensor(const struct tmt_handle *handle, bool empties)
{
	const struct tmt_record *record = tmt_record_of(handle->node->target);
	TMT_TREE_LOCKED(handle->node->tree);
	return record->role != TMT_UNSAVED && (empties || !record->mismatch);
}

static int open_for_writing(struct tmt_handle *handle, bool empties, struct tmt_error *err)
{
	struct npy_node *file = as_npy(handle->node);
	NPY_LOCKED(file, err);
	bool resumes = file->is_suspended;
	TMT_TRY(check_replaceable(handle, err));
	TMT_TRY(tmt_handle_open_inner(handle, O_RDWR | O_NONBLOCK, err));
	if (resumes)
		resume_save(handle);
	if (empties || (file->writers == 0 && !resumes))
		file->must_be_whole = replaces_tensor(handle, empties);
	if (empties || resumes) {
		TMT_TRY(check_change(handle));
		TMT_TRY(changed(handle, false,
				tmt_npy_draft_resize(&file->draft, handle->inner,
						     empties ? 0 : file->draft.header.len, err)));
	} else if (file->writers == 0) {
		TMT_TRY(reset_draft(handle, err));
	}
	file->writers++;
	file->is_written = handle->counts_as_writer = true;
	return 0;
}

static int npy_open(struct tmt_handle *handle, int flags, bool is_new, struct tmt_error *err)
{
	struct npy_node *file = as_npy(handle->node);
	const struct tmt_container *container = handle->node->tree->container;
	if (handle->is_writable) {
		TMT_TRY(open_for_writing(handle, is_new || flags & O_TRUNC, err));
		/* Download a remote tensor now, as tensor_open() does. */
		return flags & O_NONBLOCK ?
			       0 :
			       tmt_content_fetch(handle->inner->content, UINT64_MAX, err);
	}
	NPY_LOCKED(file, err);
	if (file->is_written)
		return tmt_handle_open_inner(handle, O_RDONLY, err);
	if (file->refusal)
		return tmt_fail(err, ENOTSUP, "NumPy cannot hold it: %s", file->refusal);
	return tmt_export_tensor_open(container->runtime, tmt_buffer_span(&file->header),
				      &file->served, container->options.verify, &handle->stream,
				      err);
}

static void npy_close(struct tmt_handle *handle)
{
	struct npy_node *file = as_npy(handle->node);
	if (!handle->counts_as_writer)
		return;
	TMT_LOCK_RANK(TMT_RANK_NPY_FILE);
	TMT_LOCKED(&file->lock);
	if (--file->writers > 0 || !file->is_dirty)
		return;
	if (is_incomplete(handle) && tmt_content_size(handle->inner->content) == 0) {
		suspend_save(handle);
		return;
	}
	if (is_incomplete(handle)) {
		struct tmt_error err;
		fail_incomplete(handle, &err);
		tmt_tree_report(handle->node, &err);
		tmt_tree_count_loss(handle->node->tree);
	}
	roll_back(handle, 0);
}

static int npy_read(struct tmt_handle *handle, size_t len, uint64_t offset,
		    struct tmt_read_result *out, struct tmt_error *err)
{
	struct npy_node *file = as_npy(handle->node);
	if (!file->is_written)
		return tmt_handle_read_plain(handle, len, offset, out, err);
	NPY_LOCKED(file, err);
	if (!handle->inner)
		TMT_TRY(tmt_handle_open_inner(handle, O_RDONLY, err));
	return tmt_npy_draft_read(&file->draft, handle->inner, len, offset, out, err);
}

static int npy_write(struct tmt_handle *handle, struct tmt_span bytes, uint64_t offset,
		     struct tmt_error *err)
{
	struct npy_node *file = as_npy(handle->node);
	TMT_TRY(tmt_content_fetch(handle->inner->content, UINT64_MAX, err));
	NPY_LOCKED(file, err);
	TMT_TRY(check_change(handle));
	handle->inner->is_mapped = handle->is_mapped;
	if (offset == TMT_APPEND)
		offset = tmt_npy_draft_size(&file->draft, tmt_content_size(handle->inner->content));
	return changed(handle, true,
		       tmt_npy_draft_write(&file->draft, handle->inner, bytes, offset, err));
}

static int npy_resize(struct tmt_handle *handle, uint64_t size, struct tmt_error *err)
{
	struct npy_node *file = as_npy(handle->node);
	TMT_TRY(tmt_content_fetch(handle->inner->content, size, err));
	NPY_LOCKED(file, err);
	TMT_TRY(check_change(handle));
	return changed(handle, false, tmt_npy_draft_resize(&file->draft, handle->inner, size, err));
}

static int npy_commit(struct tmt_handle *handle, enum tmt_commit_trigger trigger,
		      struct tmt_error *err)
{
	struct npy_node *file = as_npy(handle->node);
	NPY_LOCKED(file, err);
	if (!tmt_writer_commits_at(&handle->writer, trigger))
		return tmt_writer_result(&handle->writer, trigger);
	/* An empty file is no array, so with nothing written the tensor stays as it was. */
	if (!handle->is_writable || !file->is_dirty || file->draft.header.len == 0)
		return 0;
	if (is_incomplete(handle)) {
		uint64_t size = tmt_content_size(handle->inner->content);
		/* A close may be of a duplicate descriptor, so short data fails only at the
		 * release. */
		bool cannot_become_whole =
			size > tmt_npy_draft_declared(&file->draft) ?
				trigger != TMT_AT_SYNC :
				trigger == TMT_AT_RELEASE && file->writers == 1 && size > 0;
		return cannot_become_whole ? changed(handle, false, fail_incomplete(handle, err)) :
					     0;
	}
	int rc = tmt_npy_draft_commit(&file->draft, handle->inner, err);
	if (rc < 0)
		return changed(handle, false, rc);
	file->is_dirty = tensor_of(handle->node)->is_being_saved = false;
	handle->writer.has_changed = handle->writer.has_written = false;
	tmt_tree_notify(handle->node->target, NULL);
	return 0;
}

static void npy_discard(struct tmt_handle *handle)
{
	TMT_LOCK_RANK(TMT_RANK_NPY_FILE);
	TMT_LOCKED(&as_npy(handle->node)->lock);
	if (handle->writer.has_changed)
		roll_back(handle, -EIO);
}

static const struct tmt_file_ops operations = {
	.open = npy_open,
	.read = npy_read,
	.close = npy_close,
	.write = npy_write,
	.resize = npy_resize,
	.commit = npy_commit,
	.discard = npy_discard,
};

const struct tmt_node_kind tmt_npy_file_kind = {
	.size = sizeof(struct npy_node),
	.file = &operations,
	.describe = npy_describe,
	.release = npy_release,
	.free = npy_free,
};
