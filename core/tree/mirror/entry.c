/* What the nodes of a mirror have in common, above all their permissions; and its plain files. */
#include "base/interrupt.h"
#include "source/file.h"
#include "source/fileset.h"
#include "tree/mirror/mirror.h"

void tmt_mirror_free(struct tmt_node *node)
{
	tmt_source_unref(tmt_as_mirror(node)->pinned_file);
	free(tmt_as_mirror(node)->path);
}

/* Whether an open source is the file that was examined, and not one that has taken its place. */
static bool is_source_of(struct tmt_source *source, const struct tmt_entry_status *examined)
{
	struct stat status;
	struct tmt_error ignored;
	TMT_AUTOCLOSE int fd = tmt_file_duplicate(source->outer ?: source, &ignored);
	return (fd >= 0 ? fstat(fd, &status) : stat(source->name, &status)) == 0 &&
	       status.st_dev == examined->device && status.st_ino == examined->inode;
}

/* Narrows `permissions` to the users who may read a file of a container. */
static void narrow_by_source(struct tmt_permissions *permissions, const struct tmt_container *root,
			     struct tmt_source *source)
{
	struct tmt_error ignored;
	struct tmt_directory_entry entry = { .path = source->name };
	if (tmt_fileset_of(source))
		tmt_fileset_narrow(tmt_fileset_of(source), permissions);
	if (source->name[0] != '/' || tmt_source_examine(root->source, &entry, &ignored) < 0)
		return;
	if (!is_source_of(source, &entry.status))
		entry.status.permissions.mode = 0;
	tmt_permissions_narrow(permissions, entry.status.permissions, R_OK);
}

/* A container may be an index that all can read, of shards that they cannot. */
static struct tmt_permissions narrow_by_container(struct tmt_permissions permissions,
						  const struct tmt_container *root,
						  const struct tmt_container *container)
{
	narrow_by_source(&permissions, root, container->source);
	TMT_FOR_ITEMS(struct tmt_source *, source, &container->model->sources)
		narrow_by_source(&permissions, root, *source);
	return permissions;
}

/* How a local entry's permissions show in the mount. */
static struct tmt_permissions shown_permissions(const struct tmt_node *node,
						struct tmt_permissions real)
{
	const struct tmt_options *options = &node->tree->container->options;
	mode_t readers = real.mode & (S_IRUSR | S_IRGRP | S_IROTH);
	/* A tensor file is a directory here, which exactly its readers may enter. */
	if (tmt_as_mirror(node)->kind == TMT_ENTRY_CONTAINER)
		real.mode = (real.mode & DEFFILEMODE) | readers >> 2;
	return (struct tmt_permissions){
		.mode = options->has_umask ? real.mode & ~options->umask : real.mode,
		.uid = options->has_uid ? options->uid : real.uid,
		.gid = options->has_gid ? options->gid : real.gid,
	};
}

void tmt_mirror_prepare(struct tmt_node *node)
{
	const struct tmt_container *root = node->tree->container;
	const struct tmt_mirror_node *mirror = tmt_as_mirror(node);
	if (!mirror->status.is_known)
		return;
	struct tmt_error ignored;
	struct tmt_directory_entry entry = { .path = mirror->path };
	/* A file that has been replaced says nothing about who may read the old one. */
	if (tmt_source_examine(root->source, &entry, &ignored) < 0 ||
	    entry.status.device != mirror->status.device ||
	    entry.status.inode != mirror->status.inode)
		return;
	struct tmt_permissions permissions = entry.status.permissions;
	if (mirror->tree)
		permissions = narrow_by_container(permissions, root, mirror->container);
	TMT_TREE_LOCKED(node->tree);
	node->permissions = shown_permissions(node, permissions);
	if (mirror->kind == TMT_ENTRY_DIRECTORY)
		node->mtime = node->ctime = entry.mtime;
}

void tmt_mirror_describe(struct tmt_node *node, struct tmt_entry *entry)
{
	entry->status.st_size = node->kind->file ? (off_t)tmt_as_mirror(node)->size : 0;
	entry->status.st_nlink = 1; /* which tells find(1) that subdirectories are not counted */
	entry->is_mirrored = tmt_as_mirror(node)->status.is_known;
	if (!tmt_as_mirror(node)->status.is_known && node->kind->file)
		entry->status.st_mode &= 0444;
}

bool tmt_mirror_init(struct tmt_node *node, const struct tmt_directory_entry *entry)
{
	struct tmt_mirror_node *mirror = tmt_as_mirror(node);
	mirror->kind = entry->kind;
	mirror->size = entry->size;
	mirror->status = entry->status;
	pthread_mutex_init(&mirror->lock, NULL);
	node->atime = node->mtime = node->ctime = entry->mtime;
	if (entry->status.is_known)
		node->permissions = shown_permissions(node, entry->status.permissions);
	return (mirror->path = strdup(entry->path));
}

static int open_plain_source(struct tmt_node *node, struct tmt_source **out, struct tmt_error *err)
{
	struct tmt_mirror_node *mirror = tmt_as_mirror(node);
	struct tmt_source *directory = node->tree->container->source;
	if (mirror->status.is_known)
		return tmt_source_open_entry(directory, mirror->path, out, err);
	TMT_LOCK_RANK(TMT_RANK_MIRROR);
	TMT_TRY_LOCKED(&mirror->lock, err);
	int rc = mirror->pinned_file ?
			 0 :
			 tmt_source_open_entry(directory, mirror->path, &mirror->pinned_file, err);
	if (rc < 0)
		return rc == -EINTR ? rc : -EIO;
	*out = tmt_source_ref(mirror->pinned_file);
	return 0;
}

static int plain_open(struct tmt_handle *handle, int flags, bool is_new, struct tmt_error *err)
{
	const struct tmt_mirror_node *mirror = tmt_as_mirror(handle->node);
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	int rc = open_plain_source(handle->node, &source, err);
	if (mirror->status.is_known &&
	    (rc == -ENOENT || (rc == 0 && source->stamp != mirror->status.stamp))) {
		err->text[0] = '\0'; /* nothing to log: the kernel looks the name up again */
		return -ESTALE;
	}
	TMT_TRY(rc);
	if (source->size != mirror->size)
		return tmt_fail(err, EIO, "it has changed since it was listed; mount it again");
	return tmt_range_open(handle->node->tree->container->runtime, source, 0, source->size,
			      &handle->stream, err);
}

/* The first user to enter was let in before the container's other files were known, so the nodes
 * within it carry its permissions too. */
void tmt_mirror_pass_permissions_on(const struct tmt_node *node, struct tmt_container *container)
{
	struct tmt_permissions shown =
		shown_permissions(node, narrow_by_container(tmt_as_mirror(node)->status.permissions,
							    node->tree->container, container));
	container->options.uid = shown.uid;
	container->options.gid = shown.gid;
	container->options.umask = ~shown.mode & ACCESSPERMS;
}

const struct tmt_node_kind tmt_mirror_plain_kind = {
	.size = sizeof(struct tmt_mirror_node),
	.file = &(const struct tmt_file_ops){ .open = plain_open },
	.prepare = tmt_mirror_prepare,
	.describe = tmt_mirror_describe,
	.free = tmt_mirror_free,
};
