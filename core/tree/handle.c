#include "tree/handle.h"

#include "tree/tensor_node.h"

#include <fcntl.h>

static void add_to_tree(struct tmt_handle *handle)
{
	struct tmt_tree *tree = handle->node->tree;
	TMT_TREE_LOCKED(tree);
	tree->open_writers += handle->is_writable;
	handle->node->references++;
	if (handle->is_inner)
		return;
	handle->next = tree->handles;
	if (handle->next)
		handle->next->previous = handle;
	tree->handles = handle;
}

static int open_handle(struct tmt_node *node, int flags, bool is_new, bool is_inner,
		       struct tmt_handle **out, struct tmt_error *err)
{
	bool is_writable = (flags & O_ACCMODE) != O_RDONLY || flags & O_TRUNC || is_new;
	if (!node->kind->file)
		return -EISDIR;
	if (is_writable)
		TMT_TRY(tmt_tree_check_writable(node->tree, err));
	if (is_writable && !node->kind->file->write)
		return -EACCES;
	struct tmt_handle *handle = calloc(1, sizeof(*handle));
	if (!handle)
		return tmt_fail_memory(err);
	*handle = (struct tmt_handle){ .node = node,
				       .is_writable = is_writable,
				       .is_inner = is_inner };
	add_to_tree(handle);
	int rc =
		node->tree->before_open && !is_inner ? node->tree->before_open(node->tree, err) : 0;
	if (rc == 0)
		rc = node->kind->file->open(handle, flags, is_new, err);
	if (rc < 0) {
		tmt_handle_free(handle);
		return rc;
	}
	*out = handle;
	return 0;
}

int tmt_handle_open(struct tmt_node *node, int flags, bool is_new, struct tmt_handle **out,
		    struct tmt_error *err)
{
	return open_handle(node, flags, is_new, false, out, err);
}

int tmt_handle_open_inner(struct tmt_handle *handle, int flags, struct tmt_error *err)
{
	return open_handle(handle->node->target, flags, false, true, &handle->inner, err);
}

int tmt_handle_read_plain(struct tmt_handle *handle, size_t len, uint64_t offset,
			  struct tmt_read_result *out, struct tmt_error *err)
{
	if (handle->content)
		return tmt_content_read(handle->content, len, offset, out, err);
	if (handle->stream)
		return tmt_read_result_from_stream(out, handle->stream, len, offset, err);
	return tmt_read_result_from_bytes(out, tmt_buffer_span(&handle->snapshot), len, offset,
					  err);
}

void tmt_handle_free(struct tmt_handle *handle)
{
	/* This also shows ThreadSanitizer the order that the kernel keeps: it does not see a reply
	 * that is spliced. */
	assert(handle->reads_running == 0);
	struct tmt_tree *tree = handle->node->tree;
	if (handle->node->kind->file->close)
		handle->node->kind->file->close(handle);
	if (handle->inner)
		tmt_handle_free(handle->inner);
	tmt_stream_unref(handle->stream);
	tmt_buffer_free(&handle->snapshot);
	tree->open_writers -= handle->is_writable;

	TMT_TREE_LOCKED(tree);
	if (!handle->is_inner)
		*(handle == tree->handles ? &tree->handles : &handle->previous->next) =
			handle->next;
	if (handle->next)
		handle->next->previous = handle->previous;
	tmt_node_unref(handle->node, 1);
	free(handle);
}

int tmt_tree_open(struct tmt_node *node, int flags, struct tmt_handle **out, struct tmt_error *err)
{
	return open_handle(node, flags, false, false, out, err);
}

struct tmt_file_traits tmt_handle_traits(const struct tmt_handle *handle)
{
	if (handle->node->kind->file->traits)
		return handle->node->kind->file->traits(handle);
	if (handle->inner)
		return (struct tmt_file_traits){ .size = tmt_content_size(handle->inner->content),
						 .was_changed = true };
	if (handle->stream)
		return (struct tmt_file_traits){ .size = handle->stream->size,
						 .small_reads = handle->node->small_reads };
	if (!handle->content)
		return (struct tmt_file_traits){ .is_generated = true };
	return (struct tmt_file_traits){
		.size = tmt_content_size(handle->content),
		.was_changed = tmt_as_tensor_node(handle->node)->was_changed,
		.small_reads = handle->node->small_reads,
	};
}

void tmt_handle_note_small_read(struct tmt_handle *handle)
{
	if (handle->node->small_reads < UINT16_MAX)
		handle->node->small_reads++;
}

int tmt_handle_read(struct tmt_handle *handle, size_t len, uint64_t offset,
		    struct tmt_read_result *out, struct tmt_error *err)
{
	handle->reads_running++;
	int rc = (handle->node->kind->file->read ?: tmt_handle_read_plain)(handle, len, offset, out,
									   err);
	if (rc == 0 && (handle->content || handle->stream))
		handle->node->tree->container->runtime->counters.bytes_served += out->len;
	handle->reads_running--;
	return rc;
}

int tmt_handle_write(struct tmt_handle *handle, struct tmt_span bytes, uint64_t offset,
		     struct tmt_error *err)
{
	return handle->is_writable ? handle->node->kind->file->write(handle, bytes, offset, err) :
				     -EBADF;
}

/* Without group execution, the set-group-ID bit grants nothing, and Linux keeps it. */
static mode_t setid_bits(const struct tmt_node *node)
{
	mode_t mode = node->permissions.mode;
	return mode & (S_ISUID | (mode & S_IXGRP ? S_ISGID : 0));
}

static bool has_setid_bits(const struct tmt_node *node)
{
	TMT_TREE_LOCKED(node->tree);
	return setid_bits(node);
}

bool tmt_handle_clear_setid(struct tmt_handle *handle)
{
	struct tmt_node *node = handle->node->target ?: handle->node;
	if (!has_setid_bits(node))
		return false;
	TMT_EDIT_LOCKED(node->tree);
	TMT_TREE_LOCKED(node->tree);
	node->permissions.mode &= ~setid_bits(node);
	return true;
}

void tmt_handle_note_mapped(struct tmt_handle *handle)
{
	handle->is_mapped = true;
}

int tmt_handle_allocate(struct tmt_handle *handle, int mode, uint64_t offset, uint64_t len,
			struct tmt_error *err)
{
	if (!handle->is_writable)
		return -EBADF;
	const struct tmt_file_ops *file = handle->node->kind->file;
	return file->allocate ? file->allocate(handle, mode, offset, len, err) : -EOPNOTSUPP;
}

int tmt_handle_flush(struct tmt_handle *handle, struct tmt_error *err)
{
	return handle->is_writable ? handle->node->kind->file->commit(handle, TMT_AT_CLOSE, err) :
				     0;
}

int tmt_tree_sync(struct tmt_tree *tree, struct tmt_error *err)
{
	return tmt_tree_is_writable(tree) ? tmt_store_sync(tree->editor.store, err) : 0;
}

int tmt_handle_sync(struct tmt_handle *handle, struct tmt_error *err)
{
	if (handle->node->kind->file->commit)
		TMT_TRY(handle->node->kind->file->commit(handle, TMT_AT_SYNC, err));
	return tmt_tree_sync(handle->node->tree, err);
}

int tmt_handle_release(struct tmt_handle *handle)
{
	struct tmt_error err = { "" };
	int rc = handle->is_writable ?
			 handle->node->kind->file->commit(handle, TMT_AT_RELEASE, &err) :
			 0;
	if (rc < 0) {
		tmt_tree_report(handle->node, &err);
		tmt_tree_count_loss(handle->node->tree);
	}
	tmt_handle_free(handle);
	return rc;
}

void tmt_handle_abandon(struct tmt_handle *handle)
{
	if (handle->is_writable)
		handle->node->kind->file->discard(handle);
	tmt_handle_free(handle);
}

int tmt_tree_truncate(struct tmt_node *node, struct tmt_handle *handle, uint64_t size,
		      struct tmt_error *err)
{
	if (handle)
		return handle->is_writable ? node->kind->file->resize(handle, size, err) : -EBADF;
	TMT_TRY(tmt_handle_open(node, O_WRONLY, false, &handle, err));
	int rc = node->kind->file->resize(handle, size, err);
	if (rc == 0)
		rc = node->kind->file->commit(handle, TMT_AT_RELEASE, err);
	tmt_handle_free(handle);
	return rc;
}
