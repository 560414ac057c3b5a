#include "tree/import/import.h"

#include "base/disk.h"
#include "tree/handle.h"
#include "tree/import/checkpoint.h"
#include "tree/import/name.h"
#include "tree/place.h"

#include <fcntl.h>
#include <stdio.h>

enum stage {
	EMPTY,	  /* nothing has been written */
	WAITING,  /* for a close, or a rename */
	IMPORTED, /* as it is now */
	REFUSED,  /* as it is now; more bytes may still make it whole */
	BROKEN,	  /* a write has failed */
};

/* Once it is imported and closed only its name and size stay, since programs go on to chmod or
 * stat what they have saved. */
struct import_file {
	struct tmt_node node;
	_Atomic uint64_t size;
	_Atomic enum stage stage;
	pthread_mutex_t lock; /* for changing those, and for the rest */
	int fd;		      /* of its bytes; -1 until the first, and once they are let go */
	unsigned handles, writers;
	int failure;	 /* why it is REFUSED or BROKEN */
	bool wants_sync; /* fsync(2) was called before it was whole */
};

#define FILE_LOCKED(file)                                                                          \
	TMT_LOCK_RANK(TMT_RANK_CONTENT);                                                           \
	TMT_LOCKED(&(file)->lock)

static struct import_file *as_file(const struct tmt_node *node)
{
	return (struct import_file *)node;
}

static void drop_bytes(struct import_file *file)
{
	tmt_close_at(&file->fd);
	file->fd = -1;
}

/* Gives an empty name for a file that has been removed. */
static struct tmt_permissions get_name(const struct tmt_node *node, char name[static NAME_MAX + 1])
{
	TMT_TREE_LOCKED(node->tree);
	snprintf(name, NAME_MAX + 1, "%s", node->entry.parent ? node->entry.name : "");
	return node->permissions;
}

/* Does nothing unless the file waits, and `name` is a final one. */
static int import_as(struct import_file *file, const char *name, struct tmt_permissions owner,
		     struct tmt_error *err)
{
	struct tmt_tree *tree = file->node.tree;
	if (file->stage == WAITING && *name && !tmt_import_name_is_temporary(name)) {
		file->failure = tmt_import_checkpoint(tree, file->fd, file->size, name,
						      tmt_import_name_stem(name), owner, err);
		file->stage = file->failure ? REFUSED : IMPORTED;
		if (file->failure)
			return tmt_fail_in(err, file->failure, "'%s' is not imported", name);
		if (file->wants_sync)
			return tmt_tree_sync(tree, err);
	}
	return file->stage == REFUSED || file->stage == BROKEN ? file->failure : 0;
}

static int begin_change(struct import_file *file, struct tmt_error *err)
{
	if (file->stage == BROKEN)
		return file->failure;
	if (file->fd < 0) {
		int fd = tmt_disk_open_temporary(err);
		TMT_TRY(fd);
		file->fd = fd;
	}
	file->stage = WAITING;
	TMT_TREE_LOCKED(file->node.tree);
	tmt_node_touch(&file->node, true);
	return 0;
}

static int end_change(struct import_file *file, int rc, struct tmt_error *err)
{
	if (rc == 0 || file->stage == BROKEN)
		return rc;
	file->stage = BROKEN;
	file->failure = rc;
	return tmt_fail_in(err, rc, "cannot keep it in %s", tmt_disk_temporary_directory());
}

static int file_open(struct tmt_handle *handle, int flags, bool is_new, struct tmt_error *err)
{
	struct import_file *file = as_file(handle->node);
	FILE_LOCKED(file);
	file->handles++;
	file->writers += handle->is_writable;
	if (flags & O_TRUNC) {
		drop_bytes(file);
		file->size = 0;
		file->stage = EMPTY;
	}
	if (file->fd < 0 && file->size > 0)
		return tmt_fail(err, ENODATA,
				"it has become tensors, and its own bytes are not kept");
	return 0;
}

static void file_close(struct tmt_handle *handle)
{
	struct import_file *file = as_file(handle->node);
	FILE_LOCKED(file);
	file->writers -= handle->is_writable;
	if (--file->handles > 0 || file->stage == WAITING || file->stage == EMPTY)
		return;
	drop_bytes(file);
	if (file->stage == IMPORTED)
		return;
	TMT_EDIT_LOCKED(file->node.tree);
	TMT_TREE_LOCKED(file->node.tree);
	if (file->node.entry.parent)
		tmt_node_remove(&file->node);
}

static int file_read(struct tmt_handle *handle, size_t len, uint64_t offset,
		     struct tmt_read_result *out, struct tmt_error *err)
{
	struct import_file *file = as_file(handle->node);
	FILE_LOCKED(file);
	len = tmt_clamp_read(len, offset, file->size);
	if (len == 0)
		return 0;
	void *bytes = tmt_read_result_allocate(out, len);
	return bytes ? tmt_disk_read(file->fd, bytes, len, offset, err) : tmt_fail_memory(err);
}

static struct tmt_file_traits file_traits(const struct tmt_handle *handle)
{
	return (struct tmt_file_traits){ .size = as_file(handle->node)->size, .was_changed = true };
}

static int file_write(struct tmt_handle *handle, struct tmt_span bytes, uint64_t offset,
		      struct tmt_error *err)
{
	struct import_file *file = as_file(handle->node);
	FILE_LOCKED(file);
	offset = offset == TMT_APPEND ? file->size : offset;
	int rc = begin_change(file, err) ?:
			 tmt_disk_write(file->fd, bytes.bytes, bytes.len, offset, err);
	if (rc == 0)
		file->size = tmt_max(file->size, offset + bytes.len);
	handle->writer.has_changed = handle->writer.has_written = true;
	return end_change(file, rc, err);
}

static int file_resize(struct tmt_handle *handle, uint64_t size, struct tmt_error *err)
{
	struct import_file *file = as_file(handle->node);
	FILE_LOCKED(file);
	if (size == file->size)
		return 0;
	int rc = begin_change(file, err) ?: tmt_disk_truncate(file->fd, size, err);
	if (rc == 0)
		file->size = size;
	return end_change(file, rc, err);
}

static int file_commit(struct tmt_handle *handle, enum tmt_commit_trigger trigger,
		       struct tmt_error *err)
{
	struct import_file *file = as_file(handle->node);
	FILE_LOCKED(file);
	/* Only a close says that the file is whole. */
	if (trigger == TMT_AT_SYNC) {
		file->wants_sync = true;
		return file->stage == BROKEN ? file->failure : 0;
	}
	bool has_written = handle->writer.has_written;
	handle->writer.has_changed = handle->writer.has_written = false;
	char name[NAME_MAX + 1];
	struct tmt_permissions owner = get_name(handle->node, name);
	if (has_written)
		return import_as(file, name, owner, err);
	return trigger == TMT_AT_CLOSE ? import_as(file, "", owner, err) : 0;
}

static void file_discard(struct tmt_handle *handle)
{
	struct import_file *file = as_file(handle->node);
	FILE_LOCKED(file);
	if (handle->writer.has_changed) {
		file->stage = BROKEN;
		file->failure = -EIO;
	}
	handle->writer.has_changed = handle->writer.has_written = false;
}

static void file_describe(struct tmt_node *node, struct tmt_entry *entry)
{
	entry->status.st_size = (off_t)as_file(node)->size;
	entry->is_volatile = true;
}

static void file_free(struct tmt_node *node)
{
	/* Without a name, its making has failed. */
	if (node->entry.name)
		drop_bytes(as_file(node));
}

static const struct tmt_node_kind file_kind = {
	.size = sizeof(struct import_file),
	.file = &(const struct tmt_file_ops){ .open = file_open,
					      .read = file_read,
					      .traits = file_traits,
					      .close = file_close,
					      .write = file_write,
					      .resize = file_resize,
					      .commit = file_commit,
					      .discard = file_discard },
	.describe = file_describe,
	.free = file_free,
};

static int add_empty_file(struct tmt_place place, struct tmt_permissions permissions,
			  struct tmt_node **out, struct tmt_error *err)
{
	TMT_EDIT(edit, place.directory->tree);
	TMT_TRY(tmt_place_check_name(place, err));
	TMT_TRY(tmt_place_add(&edit, place, &file_kind, permissions, out, err));
	as_file(*out)->fd = -1;
	pthread_mutex_init(&as_file(*out)->lock, NULL);
	return tmt_place_commit_new(&edit, *out, err);
}

static int create_file(struct tmt_place place, struct tmt_permissions permissions, int flags,
		       struct tmt_node **out, struct tmt_handle **handle, struct tmt_error *err)
{
	TMT_TRY(add_empty_file(place, permissions, out, err));
	return tmt_place_open_new(*out, flags, handle, err);
}

static int remove_file(struct tmt_place place, bool is_directory, struct tmt_error *err)
{
	TMT_EDIT(edit, place.directory->tree);
	struct tmt_node *node;
	TMT_TRY(tmt_place_remove(&edit, place, is_directory, &node, err));
	return tmt_edit_commit(&edit, err);
}

/* Without `commits`, only finds out whether the entry could move. */
static int move_entry(struct tmt_place from, struct tmt_place to, unsigned flags, bool commits,
		      struct tmt_error *err)
{
	TMT_EDIT(edit, from.directory->tree);
	struct tmt_renaming renaming;
	TMT_TRY(tmt_place_rename(&edit, from, to, flags, &renaming, err));
	if (renaming.node && !renaming.target)
		TMT_TRY(tmt_place_check_name(to, err));
	return commits ? tmt_edit_commit(&edit, err) : 0;
}

static bool is_being_written(const struct tmt_node *node)
{
	TMT_TREE_LOCKED(node->tree);
	for (const struct tmt_handle *handle = node->tree->handles; handle; handle = handle->next)
		if (handle->node == node && handle->writer.has_written)
			return true;
	return false;
}

static int rename_locked(struct import_file *file, struct tmt_place from, struct tmt_place to,
			 unsigned flags, struct tmt_error *err)
{
	FILE_LOCKED(file);
	if (file->stage == IMPORTED)
		return tmt_fail(err, EPERM, "'%s' has become tensors; rename their directory",
				from.name);
	TMT_TRY(move_entry(from, to, flags, false, err));
	char name[NAME_MAX + 1];
	struct tmt_permissions owner = get_name(&file->node, name);
	/* It may have been refused for its name. */
	if (file->stage == REFUSED && file->fd >= 0)
		file->stage = WAITING;
	if (file->stage == EMPTY && file->writers == 0 && !tmt_import_name_is_temporary(to.name))
		return tmt_fail(err, EINVAL, "'%s' is empty", from.name);
	/* Else its close imports it. */
	if (!is_being_written(&file->node))
		TMT_TRY(import_as(file, to.name, owner, err));
	if (file->stage == IMPORTED && file->handles == 0)
		drop_bytes(file);
	return move_entry(from, to, flags, true, err);
}

static int rename_file(struct tmt_place from, struct tmt_place to, unsigned flags,
		       struct tmt_error *err)
{
	struct tmt_node *node;
	if (flags & RENAME_EXCHANGE)
		return -EINVAL;
	TMT_TRY(tmt_node_find(from.directory, tmt_span_of(from.name), &node));
	int rc = node->kind == &file_kind ? rename_locked(as_file(node), from, to, flags, err) :
					    -EINVAL;
	tmt_tree_forget(node, 1);
	return rc;
}

/* It changes the root, and so has the root's permissions. */
static void directory_describe(struct tmt_node *node, struct tmt_entry *entry)
{
	struct tmt_permissions root = node->tree->root->permissions;
	entry->status.st_uid = root.uid;
	entry->status.st_gid = root.gid;
	entry->status.st_mode = root.mode;
	entry->is_volatile = true;
}

static const struct tmt_node_kind directory_kind = {
	.size = sizeof(struct tmt_node),
	.directory = &(const struct tmt_directory_ops){ .create = create_file,
							.remove = remove_file,
							.rename = rename_file },
	.has_derived_permissions = true,
	.has_volatile_names = true,
	.describe = directory_describe,
};

bool tmt_import_build(struct tmt_tree *tree)
{
	return !tmt_tree_is_writable(tree) ||
	       tmt_node_add(tree->root, &directory_kind, TMT_IMPORT_NAME, false);
}

bool tmt_import_add_waiting(struct tmt_buffer *out, const struct tmt_tree *tree)
{
	const struct tmt_node *directory = tmt_node_child(tree->root, TMT_SPAN(TMT_IMPORT_NAME));
	bool found = false;
	TMT_FOR_CHILDREN(node, directory) {
		if (as_file(node)->stage != WAITING)
			continue;
		tmt_buffer_printf(
			out, "%s: " TMT_IMPORT_NAME "/%s: it was never %s, so it is not imported\n",
			TMT_SHOW(tmt_span_of(tree->container->source->name)), node->entry.name,
			tmt_import_name_is_temporary(node->entry.name) ?
				"renamed from this temporary name" :
				"written and closed");
		found = true;
	}
	return found;
}
