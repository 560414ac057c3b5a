#include "tree/tensor_file.h"

#include "model/layout.h"
#include "open/overlay.h"
#include "tree/revise.h"
#include "tree/type_mismatch.h"

#include <fcntl.h>

uint64_t tmt_tensor_file_size(const struct tmt_node *node)
{
	const struct tmt_tensor_node *file = tmt_as_tensor_node(node);
	return file->content ? tmt_content_size(file->content) : file->record.tensor->parts[0].size;
}

/* Each use holds a reference to the node. NULL without memory. */
static struct tmt_content *use_content(struct tmt_node *node)
{
	struct tmt_tree *tree = node->tree;
	struct tmt_tensor_node *file = tmt_as_tensor_node(node);
	TMT_TREE_LOCKED(tree);
	if (!file->content) {
		bool is_part = file->record.role == TMT_PART;
		const struct tmt_record *whole =
			tmt_record_of(is_part ? tmt_node_parent(node) : node);
		bool must_verify = tree->container->options.verify && !file->is_verified;
		/* An overlay does not notice if a side file of its base changes. */
		struct tmt_open_overlay *overlay =
			file->is_side_file ? NULL : tree->container->overlay;
		file->content = tmt_content_new(&(struct tmt_content_setup){
			.runtime = tree->container->runtime,
			.editor = tree->editor.store ? &tree->editor : NULL,
			.file = file->record.tensor,
			.to_verify = must_verify ? whole->tensor : NULL,
			.verified = &file->is_verified,
			.gaps = &file->gaps,
			.patch_arena = overlay ? &overlay->changes.arena : NULL,
		});
	}
	if (file->content) {
		file->content_users++;
		node->references++;
	}
	return file->content;
}

/* Gives the content if it is to be freed, which is slow and so left to the caller. */
static struct tmt_content *end_use(struct tmt_node *node, bool may_linger)
{
	struct tmt_tree *tree = node->tree;
	TMT_TREE_LOCKED(tree);
	/* Programs such as dd open a file anew for each piece. So the last use of a compressed file
	 * passes to the tree, and that of the one which has lingered longest ends instead. */
	const struct tmt_part *part = tmt_record_of(node)->tensor->parts;
	if (may_linger && tmt_as_tensor_node(node)->content_users == 1 && node->entry.parent &&
	    (part->encoding != &tmt_encoding_raw || part->expression)) {
		struct tmt_node **oldest = &tree->recent[tree->next_recent++ % TMT_RECENT_CONTENTS];
		TMT_SWAP(*oldest, node);
	}
	if (!node)
		return NULL;
	struct tmt_tensor_node *file = tmt_as_tensor_node(node);
	bool stays = --file->content_users > 0 ||
		     (node->entry.parent && tmt_content_is_growing(file->content));
	struct tmt_content *unused = stays ? NULL : TMT_TAKE(file->content);
	tmt_node_unref(node, 1);
	return unused;
}

int tmt_tensor_file_hold(struct tmt_node *node, struct tmt_held_file *held, struct tmt_error *err)
{
	if (node->kind != &tmt_tensor_file_kind)
		return 0;
	struct tmt_content *content = use_content(node);
	if (!content)
		return tmt_fail_memory(err);
	*held = (struct tmt_held_file){ node, tmt_content_lock(content) };
	return 0;
}

void tmt_tensor_file_release(struct tmt_held_file *held)
{
	if (!held->content)
		return;
	tmt_content_unlock_at(&held->content);
	tmt_content_free(end_use(held->node, false));
}

/* Notes the outcome of a change. A new file whose first content is lost disappears. */
static int note_change(struct tmt_node *node, const struct tmt_content *content, int rc)
{
	tmt_as_tensor_node(node)->was_changed = true;
	if (rc == 0) {
		tmt_as_tensor_node(node)->has_pinned_time = false;
		TMT_TREE_LOCKED(node->tree);
		tmt_node_touch(node, true);
		return 0;
	}
	TMT_EDIT_LOCKED(node->tree);
	TMT_TREE_LOCKED(node->tree);
	if (node->entry.parent && tmt_record_of(node)->role == TMT_UNSAVED &&
	    !tmt_content_is_dirty(content))
		tmt_node_remove(node);
	return rc;
}

/* Gives the node's tensor new bytes, or a new type that is dense, or both. */
static int commit_revision(struct tmt_node *node, struct tmt_revision revision,
			   struct tmt_error *err)
{
	TMT_EDIT(edit, node->tree);
	const struct tmt_tensor *tensor = tmt_record_of(node)->tensor;
	struct tmt_span attributes;
	TMT_BUFFER(others);
	if (revision.type && !tmt_span_equal(tensor->layout, TMT_DENSE)) {
		tmt_layout_add_other_attributes(&others, tensor);
		TMT_TRY(tmt_buffer_check(&others, err));
		attributes = tmt_buffer_span(&others);
		revision.attributes = &attributes;
	}
	TMT_TRY(tmt_revise(&edit, node, &revision, err));
	TMT_TRY(tmt_edit_commit(&edit, err));
	tmt_as_tensor_node(node)->is_typed |= revision.type != NULL;
	return 0;
}

static bool is_removed(const struct tmt_node *node)
{
	TMT_TREE_LOCKED(node->tree);
	return !node->entry.parent;
}

/* Tells the content whether it is a log. `type` is NULL for the one that the file has. */
static void update_row_size(const struct tmt_held_file *held, const struct tmt_type_spec *type)
{
	struct tmt_type_spec own;
	uint64_t row_size = 0;
	{
		TMT_TREE_LOCKED(held->node->tree);
		const struct tmt_record *record = tmt_record_of(held->node);
		if (!type && !record->wanted)
			tmt_type_spec_of(record->tensor, &own);
		/* Neither a part nor a file that may become one is a log. */
		const struct tmt_node *parent = tmt_node_parent(held->node);
		if (parent && record->role != TMT_PART &&
		    !tmt_mismatch_is_pending(tmt_record_of(parent)))
			row_size = tmt_type_spec_row_size(type ?: record->wanted ?: &own);
	}
	tmt_content_set_row_size(held->content, row_size);
}

/* Ends a commit whose sealing gave `rc`. */
static int commit_sealed(const struct tmt_held_file *held, struct tmt_revision revision, int rc,
			 struct tmt_error *err)
{
	if (rc == 0)
		rc = commit_revision(held->node, revision, err);
	if (rc < 0) {
		tmt_content_discard(held->content, rc);
		return note_change(held->node, held->content, rc);
	}
	tmt_content_accept(held->content);
	return 0;
}

int tmt_tensor_file_commit_rows(const struct tmt_held_file *held, struct tmt_error *err)
{
	update_row_size(held, NULL);
	if (!tmt_content_has_pending_rows(held->content) ||
	    tmt_as_tensor_node(held->node)->is_being_saved)
		return 0;
	struct tmt_part sealed;
	int rc = tmt_content_seal_rows(held->content, &sealed, err);
	return commit_sealed(held, (struct tmt_revision){ .bytes = &sealed }, rc, err);
}

int tmt_tensor_file_commit_as(const struct tmt_held_file *held, const struct tmt_type_spec *type,
			      bool final, struct tmt_error *err)
{
	/* A removed file lives on as a draft, and leaves nothing in the container. */
	if (is_removed(held->node))
		return 0;
	update_row_size(held, type);
	if (!tmt_content_needs_commit(held->content, final))
		return type ? commit_revision(held->node, (struct tmt_revision){ .type = type },
					      err) :
			      0;
	struct tmt_part sealed;
	int rc = tmt_content_seal(held->content, final, &sealed, err);
	return commit_sealed(held, (struct tmt_revision){ .bytes = &sealed, .type = type }, rc,
			     err);
}

int tmt_tensor_file_commit(const struct tmt_held_file *held, bool final, struct tmt_error *err)
{
	if (!held->content || tmt_as_tensor_node(held->node)->is_being_saved)
		return 0;
	return tmt_tensor_file_commit_as(held, NULL, final, err);
}

static int commit_digest(void *node, const struct tmt_part *part, struct tmt_error *err)
{
	return commit_revision(node, (struct tmt_revision){ .bytes = part }, err);
}

int tmt_tensor_file_end_fill(const struct tmt_held_file *held, struct tmt_error *err)
{
	return is_removed(held->node) ?
		       0 :
		       tmt_content_end_fill(held->content, commit_digest, held->node, err);
}

/* A failure loses nothing. */
static void finish_filled(const struct tmt_held_file *held)
{
	struct tmt_error err;
	if (!tmt_content_is_dirty(held->content) && tmt_tensor_file_commit(held, true, &err) < 0) {
		tmt_error_prefix(&err, "it stays uncompressed");
		tmt_tree_report(held->node, &err);
	}
	if (tmt_tensor_file_end_fill(held, &err) < 0) {
		tmt_error_prefix(&err, "it stays without a digest");
		tmt_tree_report(held->node, &err);
	}
}

static int changed(struct tmt_handle *handle, int rc)
{
	handle->writer.knows_failure = handle->writer.failure;
	return note_change(handle->node, handle->content, rc);
}

/* Call it before each change. A save to .as/npy brings a shape of its own, and so makes no log. */
static void prepare_change(const struct tmt_handle *handle)
{
	if (handle->is_inner)
		tmt_content_set_row_size(handle->content, 0);
	else
		update_row_size(&(struct tmt_held_file){ handle->node, handle->content }, NULL);
}

static int start_writing(struct tmt_handle *handle, int flags, bool is_new, struct tmt_error *err)
{
	TMT_CONTENT_LOCKED(handle->content);
	tmt_content_add_writer(handle->content, &handle->writer);
	/* Whether it is a log decides whether it has to be downloaded. */
	if (!handle->is_inner && !tmt_as_tensor_node(handle->node)->is_being_saved)
		prepare_change(handle);
	if (is_new) {
		TMT_TRY(changed(handle, tmt_content_create(handle->content, &handle->writer, err)));
		/* After "> file" the shell closes once before any data comes; touch closes for
		 * good. */
		handle->writer.has_written = !(flags & O_TRUNC);
		return 0;
	}
	return flags & O_TRUNC ? changed(handle, tmt_content_resize(handle->content,
								    &handle->writer, 0, err)) :
				 0;
}

static int tensor_open(struct tmt_handle *handle, int flags, bool is_new, struct tmt_error *err)
{
	handle->content = use_content(handle->node);
	if (!handle->content)
		return tmt_fail_memory(err);
	if (!handle->is_writable)
		return 0;
	TMT_TRY(start_writing(handle, flags, is_new, err));
	/* During a write the kernel locks the file, and a rename or unlink would wait for that with
	 * the directory locked. During an open it locks nothing, so download now. */
	return flags & O_NONBLOCK ? 0 : tmt_content_fetch(handle->content, UINT64_MAX, err);
}

static void tensor_close(struct tmt_handle *handle)
{
	if (!handle->content)
		return;
	if (handle->is_writable) {
		TMT_CONTENT_LOCKED(handle->content);
		tmt_content_remove_writer(handle->content, &handle->writer);
		if (tmt_content_fill_is_over(handle->content))
			finish_filled(&(struct tmt_held_file){ handle->node, handle->content });
	}
	tmt_content_free(end_use(handle->node, true));
}

static int tensor_write(struct tmt_handle *handle, struct tmt_span bytes, uint64_t offset,
			struct tmt_error *err)
{
	TMT_TRY(tmt_content_fetch(handle->content, UINT64_MAX, err));
	TMT_CONTENT_LOCKED(handle->content);
	prepare_change(handle);
	handle->writer.is_mapped = handle->is_mapped;
	if (offset == TMT_APPEND)
		offset = tmt_content_size(handle->content);
	return changed(handle,
		       tmt_content_write(handle->content, &handle->writer, bytes, offset, err));
}

static int tensor_resize(struct tmt_handle *handle, uint64_t size, struct tmt_error *err)
{
	if (size != tmt_content_size(handle->content))
		TMT_TRY(tmt_content_fetch(handle->content, size, err));
	TMT_CONTENT_LOCKED(handle->content);
	prepare_change(handle);
	return changed(handle, tmt_content_resize(handle->content, &handle->writer, size, err));
}

static int write_zeros(struct tmt_handle *handle, uint64_t offset, uint64_t end,
		       struct tmt_error *err)
{
	static char zeros[256 * TMT_KIB];
	end = tmt_min(end, tmt_content_size(handle->content));
	for (; offset < end; offset += sizeof(zeros))
		TMT_TRY(tmt_content_write(
			handle->content, &handle->writer,
			(struct tmt_span){ zeros, tmt_min(end - offset, sizeof(zeros)) }, offset,
			err));
	return 0;
}

static int tensor_allocate(struct tmt_handle *handle, int mode, uint64_t offset, uint64_t len,
			   struct tmt_error *err)
{
	const int zeroing = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE;
	if (mode & ~(zeroing | FALLOC_FL_KEEP_SIZE))
		return -EOPNOTSUPP;
	if (mode & zeroing || (mode == 0 && offset + len > tmt_content_size(handle->content)))
		TMT_TRY(tmt_content_fetch(handle->content, UINT64_MAX, err));
	TMT_CONTENT_LOCKED(handle->content);
	if (mode == FALLOC_FL_KEEP_SIZE) {
		tmt_content_expect(handle->content, offset + len);
		return 0;
	}
	prepare_change(handle);
	int rc = mode & zeroing ? write_zeros(handle, offset, offset + len, err) : 0;
	if (rc == 0 && !(mode & FALLOC_FL_KEEP_SIZE))
		rc = tmt_content_allocate(handle->content, &handle->writer, offset + len, err);
	return changed(handle, rc);
}

static int tensor_commit(struct tmt_handle *handle, enum tmt_commit_trigger trigger,
			 struct tmt_error *err)
{
	struct tmt_held_file file = { handle->node, handle->content };
	TMT_CONTENT_LOCKED(handle->content);
	if (trigger == TMT_AT_CLOSE)
		tmt_as_tensor_node(handle->node)->has_pinned_time = false;
	if (!tmt_writer_commits_at(&handle->writer, trigger)) {
		handle->writer.knows_failure |= handle->writer.failure && trigger != TMT_AT_RELEASE;
		return tmt_writer_result(&handle->writer, trigger);
	}
	if (tmt_as_tensor_node(handle->node)->is_being_saved && handle->writer.has_changed)
		return tmt_fail(err, EBUSY, "it is also being saved through .as/npy");
	int rc = tmt_tensor_file_commit(&file, false, err);
	handle->writer.knows_failure = handle->writer.failure;
	return rc;
}

static void tensor_discard(struct tmt_handle *handle)
{
	TMT_CONTENT_LOCKED(handle->content);
	if (handle->writer.has_changed) {
		tmt_content_discard(handle->content, -EIO);
		changed(handle, -EIO);
	}
}

static void tensor_describe(struct tmt_node *node, struct tmt_entry *entry)
{
	entry->status.st_size = (off_t)tmt_tensor_file_size(node);
	/* A file that has never been committed disappears if its first commit fails. */
	entry->is_volatile = tmt_record_of(node)->role == TMT_UNSAVED;
}

static void tensor_free(struct tmt_node *node)
{
	tmt_content_free(tmt_as_tensor_node(node)->content);
	tmt_buffer_free(&tmt_as_tensor_node(node)->gaps);
	tmt_record_free(tmt_record_of(node));
}

static bool is_cheap_to_read(const struct tmt_part *part)
{
	return part->source && part->source->fd >= 0 && !part->source->is_remote &&
	       !part->expression && part->encoding &&
	       (part->encoding == &tmt_encoding_raw || !part->encoding->codec);
}

bool tmt_handle_preload(struct tmt_handle *handle, size_t limit, struct tmt_read_result *out)
{
	struct tmt_node *node = handle->node;
	/* The records of a read-only tree never change, and so need no lock. */
	if (tmt_tree_is_writable(node->tree) || node->tree->container->options.verify ||
	    node->kind != &tmt_tensor_file_kind)
		return false;
	const struct tmt_part *part = tmt_record_of(node)->tensor->parts;
	unsigned none = 0;
	struct tmt_error ignored;
	return part->size > 0 && part->size <= limit && is_cheap_to_read(part) &&
	       atomic_compare_exchange_strong(&node->small_reads, &none, 1) &&
	       tmt_handle_read(handle, part->size, 0, out, &ignored) == 0 &&
	       tmt_read_result_to_memory(out, &ignored) == 0;
}

static const struct tmt_file_ops operations = {
	.open = tensor_open,
	.close = tensor_close,
	.write = tensor_write,
	.resize = tensor_resize,
	.allocate = tensor_allocate,
	.commit = tensor_commit,
	.discard = tensor_discard,
};

const struct tmt_node_kind tmt_tensor_file_kind = {
	.size = sizeof(struct tmt_tensor_node),
	.file = &operations,
	.is_tensor_node = true,
	.describe = tensor_describe,
	.free = tensor_free,
};
