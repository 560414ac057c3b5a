#include "tree/tensor_file.h"

#include "model/layout.h"
#include "tree/revise.h"

#include <fcntl.h>

static uint64_t tensor_size(struct tmt_tree *tree, struct tmt_node *node)
{
	return node->content ? tmt_content_size(node->content) : node->record.tensor->parts[0].size;
}

static struct tmt_content *use_content(struct tmt_tree *tree, struct tmt_node *node)
{
	TMT_LOCKED(&tree->lock);
	if (!node->content) {
		const struct tmt_node *whole = node->record.role == TMT_PART ? node->parent : node;
		bool must_verify = tree->container->options.verify && !node->is_verified;
		node->content = tmt_content_new(&(struct tmt_content_setup){
			.runtime = tree->container->runtime,
			.editor = tree->editor.store ? &tree->editor : NULL,
			.file = node->record.tensor,
			.to_verify = must_verify ? whole->record.tensor : NULL,
			.verified = &node->is_verified,
		});
	}
	if (node->content) {
		node->content_users++;
		node->references++;
	}
	return node->content;
}

static void stop_using(struct tmt_tree *tree, struct tmt_node *node)
{
	if (--node->content_users == 0 && !(node->parent && tmt_content_is_growing(node->content)))
		tmt_content_free(TMT_TAKE(node->content));
	tmt_node_unref(tree, node, 1);
}

/* The last reader of a compressed file hands its use over to the tree for a while: programs such
 * as dd open a file anew for each piece. */
static void stop_reading(struct tmt_tree *tree, struct tmt_node *node)
{
	TMT_LOCKED(&tree->lock);
	if (node->content_users == 1 && node->parent &&
	    (node->record.tensor->parts[0].encoding != &tmt_encoding_raw ||
	     node->record.tensor->parts[0].view)) {
		struct tmt_node **place = &tree->recent[tree->next_recent++ % TMT_RECENT_CONTENTS];
		/* The oldest gives up its place, and its use ends instead. */
		TMT_SWAP(*place, node);
	}
	if (node)
		stop_using(tree, node);
}

int tmt_tensor_file_hold(struct tmt_tree *tree, struct tmt_node *node, struct tmt_held_file *held,
			 struct tmt_error *err)
{
	if (node->file != &tmt_tensor_file_ops)
		return 0;
	struct tmt_content *content = use_content(tree, node);
	if (!content)
		return tmt_fail_memory(err);
	*held = (struct tmt_held_file){ tree, node, tmt_content_lock(content) };
	return 0;
}

void tmt_tensor_file_let_go(struct tmt_held_file *held)
{
	if (!held->content)
		return;
	tmt_content_unlock_at(&held->content);
	held->content = NULL;
	TMT_LOCKED(&held->tree->lock);
	stop_using(held->tree, held->node);
}

/* Notes the outcome of a change. A file that has lost its first content is gone. */
static int note_change(const struct tmt_held_file *held, int rc)
{
	struct tmt_node *node = held->node;
	TMT_LOCKED(&held->tree->lock);
	node->was_changed = true;
	if (rc == 0)
		tmt_node_touch(node, true);
	else if (node->parent && node->record.role == TMT_UNSAVED &&
		 !tmt_content_is_dirty(held->content))
		tmt_node_remove(held->tree, node);
	return rc;
}

struct publication {
	const struct tmt_held_file *held;
	const struct tmt_type_spec *type; /* NULL to keep the one that it has */
};

/* `part` is NULL if only the type changes. */
static int publish(void *context, const struct tmt_part *part, struct tmt_error *err)
{
	const struct publication *publication = context;
	struct tmt_tree *tree = publication->held->tree;
	struct tmt_node *node = publication->held->node;
	struct tmt_revision revision = { .bytes = part, .type = publication->type };
	struct tmt_span attributes;
	TMT_BUFFER(others);
	TMT_LOCKED(&tree->lock);
	if (revision.type && !tmt_span_equal(node->record.tensor->layout, TMT_DENSE)) {
		tmt_layout_add_other_attributes(&others, node->record.tensor);
		TMT_TRY(tmt_buffer_check(&others, err));
		attributes = tmt_buffer_span(&others);
		revision.attributes = &attributes;
	}
	TMT_TRY(tmt_plan_finish(tree, tmt_plan_revise(tree, node, &revision, err), err));
	node->is_typed |= revision.type != NULL;
	return 0;
}

static bool is_removed(const struct tmt_held_file *held)
{
	TMT_LOCKED(&held->tree->lock);
	return !held->node->parent;
}

static int commit(struct publication publication, bool final, struct tmt_error *err)
{
	const struct tmt_held_file *held = publication.held;
	/* A removed file lives on as a draft, and leaves nothing in the container. */
	if (!held->content || is_removed(held))
		return 0;
	if (publication.type && !tmt_content_is_dirty(held->content))
		return publish(&publication, NULL, err);
	int rc = tmt_content_commit(held->content, final, publish, &publication, err);
	return rc < 0 ? note_change(held, rc) : 0;
}

int tmt_tensor_file_commit(const struct tmt_held_file *held, bool final, struct tmt_error *err)
{
	if (held->content && held->node->is_being_saved)
		return 0;
	return commit((struct publication){ held, NULL }, final, err);
}

int tmt_tensor_file_commit_as(const struct tmt_held_file *held, const struct tmt_type_spec *type,
			      struct tmt_error *err)
{
	return commit((struct publication){ held, type }, false, err);
}

static struct tmt_held_file file_of(const struct tmt_handle *handle)
{
	return (struct tmt_held_file){ handle->tree, handle->node, handle->content };
}

static int changed(const struct tmt_handle *handle, int rc)
{
	struct tmt_held_file file = file_of(handle);
	return note_change(&file, rc);
}

static int start_writing(struct tmt_handle *handle, int flags, bool is_new, struct tmt_error *err)
{
	TMT_CONTENT_LOCKED(handle->content);
	tmt_content_add_writer(handle->content, &handle->writer);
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
	handle->content = use_content(handle->tree, handle->node);
	if (!handle->content)
		return tmt_fail_memory(err);
	if (!handle->is_writable)
		return 0;
	TMT_TRY(start_writing(handle, flags, is_new, err));
	/* During a write the kernel locks the file, and a rename or unlink would wait for that with
	 * the directory locked. During an open it locks nothing, so this is the time to download.
	 */
	return flags & O_NONBLOCK ? 0 : tmt_content_fetch(handle->content, UINT64_MAX, err);
}

static void tensor_close(struct tmt_handle *handle)
{
	if (!handle->content)
		return;
	if (handle->is_writable) {
		TMT_CONTENT_LOCKED(handle->content);
		tmt_content_remove_writer(handle->content, &handle->writer);
	}
	stop_reading(handle->tree, handle->node);
}

static int tensor_read(struct tmt_handle *handle, size_t len, uint64_t offset,
		       struct tmt_reading *out, struct tmt_error *err)
{
	return tmt_content_read(handle->content, len, offset, out, err);
}

static int tensor_write(struct tmt_handle *handle, struct tmt_span bytes, uint64_t offset,
			struct tmt_error *err)
{
	TMT_TRY(tmt_content_fetch(handle->content, UINT64_MAX, err));
	TMT_CONTENT_LOCKED(handle->content);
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
	int rc = mode & zeroing ? write_zeros(handle, offset, offset + len, err) : 0;
	if (rc == 0 && !(mode & FALLOC_FL_KEEP_SIZE))
		rc = tmt_content_allocate(handle->content, &handle->writer, offset + len, err);
	return changed(handle, rc);
}

static int tensor_commit(struct tmt_handle *handle, enum tmt_occasion occasion,
			 struct tmt_error *err)
{
	struct tmt_held_file file = file_of(handle);
	TMT_CONTENT_LOCKED(handle->content);
	if (!tmt_writer_commits_at(&handle->writer, occasion))
		return occasion == TMT_AT_RELEASE ? 0 : handle->writer.failure;
	if (handle->node->is_being_saved && handle->writer.has_changed)
		return tmt_fail(err, EBUSY, "it is also being saved through .as/npy");
	return tmt_tensor_file_commit(&file, false, err);
}

static void tensor_discard(struct tmt_handle *handle)
{
	TMT_CONTENT_LOCKED(handle->content);
	if (handle->writer.has_changed) {
		tmt_content_discard(handle->content, -EIO);
		changed(handle, -EIO);
	}
}

static void tensor_free(struct tmt_node *node)
{
	tmt_content_free(node->content);
}

const struct tmt_file_ops tmt_tensor_file_ops = {
	.size = tensor_size,
	.open = tensor_open,
	.read = tensor_read,
	.close = tensor_close,
	.free = tensor_free,
	.write = tensor_write,
	.resize = tensor_resize,
	.allocate = tensor_allocate,
	.commit = tensor_commit,
	.discard = tensor_discard,
};
