/* A directory as the source. Its directories are read, and its tensor files opened as trees of
 * their own, when they are first entered. */
#include "base/interrupt.h"
#include "base/log.h"
#include "open/directory.h"
#include "tree/handle.h"

struct mirror_node {
	struct tmt_node node;
	enum tmt_entry_kind kind;
	char *path;
	uint64_t size;
	struct tmt_entry_status status; /* when it was listed */

	pthread_mutex_t lock; /* for the rest */
	bool is_loaded, has_failed;
	struct tmt_container *container;
	/* Once this is set, `container` may be read without the lock. */
	struct tmt_tree *_Atomic tree;
	/* A file without a status to know it by stays open, so that every open gets one version. */
	struct tmt_source *pinned_file;
};

static const struct tmt_node_kind directory_kind, plain_kind;

static struct mirror_node *as_mirror(const struct tmt_node *node)
{
	return (struct mirror_node *)node;
}

static void mirror_free(struct tmt_node *node)
{
	struct mirror_node *mirror = as_mirror(node);
	tmt_tree_free(mirror->tree);
	tmt_container_free(mirror->container);
	tmt_source_unref(mirror->pinned_file);
	free(mirror->path);
}

/* Whether an open source is the file that was examined, and not one that has taken its place. */
static bool is_source_of(const struct tmt_source *source, const struct tmt_entry_status *examined)
{
	struct stat status;
	int rc = source->fd >= 0 ? fstat(source->fd, &status) : stat(source->name, &status);
	return rc == 0 && status.st_dev == examined->device && status.st_ino == examined->inode;
}

/* Narrows `permissions` to the users who may read a file of a container. */
static void narrow_by_source(struct tmt_permissions *permissions, const struct tmt_container *root,
			     const struct tmt_source *source)
{
	struct tmt_error ignored;
	struct tmt_directory_entry entry = { .path = source->name };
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
	if (as_mirror(node)->kind == TMT_ENTRY_CONTAINER)
		real.mode = (real.mode & DEFFILEMODE) | readers >> 2;
	return (struct tmt_permissions){
		.mode = options->has_umask ? real.mode & ~options->umask : real.mode,
		.uid = options->has_uid ? options->uid : real.uid,
		.gid = options->has_gid ? options->gid : real.gid,
	};
}

static void refresh_permissions(struct tmt_node *node)
{
	const struct tmt_container *root = node->tree->container;
	const struct mirror_node *mirror = as_mirror(node);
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
}

static void mirror_describe(struct tmt_node *node, struct tmt_entry *entry)
{
	entry->status.st_size = node->kind->file ? (off_t)as_mirror(node)->size : 0;
	entry->status.st_nlink = 1; /* which tells find(1) that subdirectories are not counted */
	entry->is_mirrored = true;
	if (!as_mirror(node)->status.is_known && node->kind->file)
		entry->status.st_mode &= 0444;
}

static bool init_node(struct tmt_node *node, const struct tmt_directory_entry *entry)
{
	struct mirror_node *mirror = as_mirror(node);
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
	struct mirror_node *mirror = as_mirror(node);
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
	const struct mirror_node *mirror = as_mirror(handle->node);
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	TMT_TRY(open_plain_source(handle->node, &source, err));
	/* A server's listing and its headers need not agree on times. */
	if (source->size != mirror->size ||
	    (mirror->status.is_known &&
	     (memcmp(&source->mtime, &handle->node->mtime, sizeof(source->mtime)) != 0 ||
	      !is_source_of(source, &mirror->status))))
		return tmt_fail(err, EIO, "it has changed since it was listed; mount it again");
	return tmt_range_open(handle->node->tree->container->runtime, source, 0, source->size,
			      &handle->stream, err);
}

static int add_child(void *context, const struct tmt_directory_entry *entry, struct tmt_error *err)
{
	struct tmt_node *directory = context;
	TMT_TREE_LOCKED(directory->tree);
	/* An earlier attempt to read the directory may have got this far. */
	if (tmt_node_child(directory, tmt_span_of(entry->name)))
		return 0;
	struct tmt_node *node = tmt_node_add(
		directory, entry->kind == TMT_ENTRY_PLAIN ? &plain_kind : &directory_kind,
		entry->name, true);
	if (node && !init_node(node, entry))
		tmt_node_remove(TMT_TAKE(node));
	return node ? 0 : tmt_fail_memory(err);
}

/* The first user to enter was let in before the container's other files were known, so the nodes
 * within it carry its permissions too. */
static void pass_permissions_on(const struct tmt_node *node, struct tmt_container *container)
{
	struct tmt_permissions shown =
		shown_permissions(node, narrow_by_container(as_mirror(node)->status.permissions,
							    node->tree->container, container));
	container->options.uid = shown.uid;
	container->options.gid = shown.gid;
	container->options.umask = ~shown.mode & ACCESSPERMS;
}

static int load(struct tmt_node *node, struct tmt_error *err)
{
	struct mirror_node *mirror = as_mirror(node);
	const struct tmt_container *root = node->tree->container;
	if (mirror->kind == TMT_ENTRY_DIRECTORY)
		return tmt_directory_read(root, mirror->path, add_child, node, err);
	TMT_TRY(tmt_container_open_within(root, mirror->path, &mirror->container, err));
	if (mirror->status.is_known)
		pass_permissions_on(node, mirror->container);
	struct tmt_tree *tree;
	int rc = tmt_build_model(mirror->container, &tree, err);
	if (rc < 0) {
		tmt_container_free(TMT_TAKE(mirror->container));
		return rc;
	}
	tree->root->inode = node->inode;
	mirror->tree = tree;
	return 0;
}

/* Whether a failure to load may not happen again. */
static bool may_pass(const struct tmt_container *root, int rc)
{
	return root->source->is_remote || rc == -EACCES || rc == -EIO ||
	       tmt_source_failure_is_transient(root->source, rc);
}

/* -EIO if loading fails. That is logged, and is tried again next time if its cause may pass. */
static int mirror_enter(struct tmt_node **node)
{
	struct mirror_node *mirror = as_mirror(*node);
	struct tmt_error err;
	TMT_LOCK_RANK(TMT_RANK_MIRROR);
	TMT_TRY_LOCKED(&mirror->lock, &err);
	int rc = mirror->is_loaded ? 0 : load(*node, &err);
	if (rc < 0 && rc != -EINTR)
		tmt_log(TMT_ERROR, "%s", err.text);
	if (rc < 0 && may_pass((*node)->tree->container, rc))
		return rc == -EINTR ? rc : -EIO;
	mirror->has_failed |= rc < 0;
	mirror->is_loaded = true;
	if (mirror->tree)
		*node = mirror->tree->root;
	return mirror->has_failed ? -EIO : 0;
}

static const struct tmt_node_kind plain_kind = {
	.size = sizeof(struct mirror_node),
	.file = &(const struct tmt_file_ops){ .open = plain_open },
	.prepare = refresh_permissions,
	.describe = mirror_describe,
	.free = mirror_free,
};

static const struct tmt_node_kind directory_kind = {
	.size = sizeof(struct mirror_node),
	.directory = &(const struct tmt_directory_ops){ .enter = mirror_enter },
	.prepare = refresh_permissions,
	.describe = mirror_describe,
	.free = mirror_free,
};

int tmt_tree_new(struct tmt_container *container, struct tmt_tree **out, struct tmt_error *err)
{
	if (!container->directory)
		return tmt_build_model(container, out, err);
	TMT_AUTOTREE struct tmt_tree *tree = NULL;
	struct tmt_directory_entry root = { .kind = TMT_ENTRY_DIRECTORY,
					    .path = container->directory,
					    .mtime = container->source->mtime };
	TMT_TRY(tmt_build_empty(container, &directory_kind, &tree, err));
	TMT_TRY(tmt_source_examine(container->source, &root, err));
	if (!init_node(tree->root, &root))
		return tmt_fail_memory(err);
	*out = TMT_TAKE(tree);
	return 0;
}
