#include "tree/mirror.h"

#include "base/interrupt.h"
#include "base/log.h"
#include "open/directory.h"
#include "source/file.h"
#include "tree/index.h"

struct tmt_mirror {
	enum tmt_entry_kind kind;
	uint64_t size;
	struct tmt_entry_status status; /* when it was listed */

	pthread_mutex_t lock; /* for the rest; taken before the tree's */
	bool is_loaded, has_failed;
	struct tmt_container *container;
	struct tmt_tree
		*_Atomic tree; /* once it is set, `container` may be read without the lock */
	struct tmt_source *remote_file; /* kept, so that every open gets the same version */
	char path[];
};

void tmt_mirror_free(struct tmt_mirror *mirror)
{
	if (!mirror)
		return;
	tmt_tree_free(mirror->tree);
	tmt_container_free(mirror->container);
	tmt_source_unref(mirror->remote_file);
	free(mirror);
}

static bool is_same_file(const struct tmt_entry_status *a, const struct tmt_entry_status *b)
{
	return a->device == b->device && a->inode == b->inode;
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
	if (source->name[0] != '/' || tmt_directory_examine(root, &entry, &ignored) < 0)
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
	const struct tmt_buffer *sources = &container->model->sources;
	narrow_by_source(&permissions, root, container->source);
	for (size_t i = 0; i < TMT_ITEM_COUNT(sources, struct tmt_source *); i++)
		narrow_by_source(&permissions, root, TMT_ITEMS(sources, struct tmt_source *)[i]);
	return permissions;
}

/* How a local entry's permissions show in the mount. */
static struct tmt_identity identity_of(const struct tmt_node *node, struct tmt_permissions real)
{
	const struct tmt_options *options = &node->tree->container->options;
	mode_t readers = real.mode & (S_IRUSR | S_IRGRP | S_IROTH);
	/* A tensor file is a directory here, which exactly its readers may enter. */
	if (node->mirror->kind == TMT_ENTRY_CONTAINER)
		real.mode = (real.mode & DEFFILEMODE) | readers >> 2;
	return (struct tmt_identity){
		.mode = options->has_umask ? real.mode & ~options->umask : real.mode,
		.uid = options->has_uid ? options->uid : real.uid,
		.gid = options->has_gid ? options->gid : real.gid,
	};
}

void tmt_mirror_refresh(struct tmt_node *node)
{
	const struct tmt_container *root = node->tree->container;
	const struct tmt_mirror *mirror = node->mirror;
	if (!mirror || root->remote)
		return;
	struct tmt_error ignored;
	struct tmt_directory_entry entry = { .path = mirror->path };
	/* A file that has been replaced says nothing about who may read the old one. */
	if (tmt_directory_examine(root, &entry, &ignored) < 0 ||
	    !is_same_file(&entry.status, &mirror->status))
		return;
	struct tmt_permissions permissions = entry.status.permissions;
	if (mirror->tree)
		permissions = narrow_by_container(permissions, root, mirror->container);
	TMT_LOCKED(&node->tree->lock);
	node->identity = identity_of(node, permissions);
}

static int attach_mirror(struct tmt_node *node, const struct tmt_directory_entry *entry,
			 struct tmt_error *err)
{
	size_t path_size = strlen(entry->path) + 1;
	node->mirror = calloc(1, sizeof(*node->mirror) + path_size);
	if (!node->mirror)
		return tmt_fail_memory(err);
	node->mirror->kind = entry->kind;
	node->mirror->size = entry->size;
	node->mirror->status = entry->status;
	memcpy(node->mirror->path, entry->path, path_size);
	pthread_mutex_init(&node->mirror->lock, NULL);
	node->atime = node->mtime = node->ctime = entry->mtime;
	if (!node->tree->container->remote)
		node->identity = identity_of(node, entry->status.permissions);
	return 0;
}

int tmt_mirror_start(struct tmt_tree *tree, struct tmt_error *err)
{
	struct tmt_directory_entry root = { .kind = TMT_ENTRY_DIRECTORY,
					    .path = tree->container->directory,
					    .mtime = tree->container->source->mtime };
	if (!tree->container->remote)
		TMT_TRY(tmt_directory_examine(tree->container, &root, err));
	return attach_mirror(tree->root, &root, err);
}

static uint64_t plain_size(struct tmt_tree *tree, struct tmt_node *node)
{
	return node->mirror->size;
}

static int open_plain_source(struct tmt_node *node, struct tmt_source **out, struct tmt_error *err)
{
	struct tmt_mirror *mirror = node->mirror;
	struct tmt_remote *remote = node->tree->container->remote;
	if (!remote)
		return tmt_file_open(mirror->path, out, err);
	TMT_TRY_LOCKED(&mirror->lock, err);
	int rc = mirror->remote_file ?
			 0 :
			 tmt_remote_open(remote, mirror->path, &mirror->remote_file, err);
	if (rc < 0)
		return rc == -EINTR ? rc : -EIO;
	*out = tmt_source_ref(mirror->remote_file);
	return 0;
}

static int plain_open(struct tmt_handle *handle, int flags, bool is_new, struct tmt_error *err)
{
	const struct tmt_mirror *mirror = handle->node->mirror;
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	TMT_TRY(open_plain_source(handle->node, &source, err));
	/* A server's listing and its headers need not agree on times. */
	if (source->size != mirror->size ||
	    (!source->is_remote &&
	     (memcmp(&source->mtime, &handle->node->mtime, sizeof(source->mtime)) != 0 ||
	      !is_source_of(source, &mirror->status))))
		return tmt_fail(err, EIO, "it has changed since it was listed; mount it again");
	return tmt_range_open(handle->tree->container->runtime, source, 0, source->size,
			      &handle->stream, err);
}

static const struct tmt_file_ops plain_ops = {
	.size = plain_size,
	.open = plain_open,
	.read = tmt_handle_read_stream,
};

static int add_child(void *context, const struct tmt_directory_entry *entry, struct tmt_error *err)
{
	struct tmt_node *directory = context;
	TMT_LOCKED(&directory->tree->lock);
	/* An earlier attempt to read the directory may have got this far. */
	if (tmt_node_child(directory->tree, directory, tmt_span_of(entry->name)))
		return 0;
	struct tmt_node *node = tmt_node_add(directory->tree, directory,
					     entry->kind == TMT_ENTRY_PLAIN ? &plain_ops : NULL,
					     tmt_span_of(entry->name), TMT_NO_SPAN);
	int rc = node ? attach_mirror(node, entry, err) : tmt_fail_memory(err);
	if (node && rc < 0)
		tmt_node_remove(directory->tree, node);
	return rc;
}

/* The first user to enter was let in before the container's other files were known, so the nodes
 * within it carry its permissions too. */
static void pass_permissions_on(const struct tmt_node *node, struct tmt_container *container)
{
	struct tmt_identity identity =
		identity_of(node, narrow_by_container(node->mirror->status.permissions,
						      node->tree->container, container));
	container->options.uid = identity.uid;
	container->options.gid = identity.gid;
	container->options.umask = ~identity.mode & ACCESSPERMS;
}

static int load(struct tmt_node *node, struct tmt_error *err)
{
	struct tmt_mirror *mirror = node->mirror;
	const struct tmt_container *root = node->tree->container;
	if (mirror->kind == TMT_ENTRY_DIRECTORY)
		return tmt_directory_read(root, mirror->path, add_child, node, err);
	TMT_TRY(tmt_container_open_within(root, mirror->path, &mirror->container, err));
	if (!root->remote)
		pass_permissions_on(node, mirror->container);
	struct tmt_tree *tree;
	int rc = tmt_tree_new(mirror->container, &tree, err);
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
	return root->remote || rc == -EACCES || rc == -EIO ||
	       tmt_source_failure_may_pass(root->source, rc);
}

int tmt_mirror_enter(struct tmt_tree **tree, struct tmt_node **node)
{
	struct tmt_mirror *mirror = (*node)->mirror;
	*tree = (*node)->tree;
	if (!mirror || mirror->kind == TMT_ENTRY_PLAIN)
		return 0;
	struct tmt_error err;
	TMT_TRY_LOCKED(&mirror->lock, &err);
	int rc = mirror->is_loaded ? 0 : load(*node, &err);
	if (rc < 0 && rc != -EINTR)
		tmt_log(TMT_ERROR, "%s", err.text);
	if (rc < 0 && may_pass((*tree)->container, rc))
		return rc == -EINTR ? rc : -EIO;
	mirror->has_failed |= rc < 0;
	mirror->is_loaded = true;
	if (mirror->has_failed)
		return -EIO;
	if (mirror->tree) {
		*tree = mirror->tree;
		*node = mirror->tree->root;
	}
	return 0;
}

/* A mirrored directory never changes once it is read, so it can be walked without the lock. */
static bool visit_below(struct tmt_node *node, tmt_index_container_visitor *visit, void *context)
{
	struct tmt_tree *tree;
	struct tmt_node *entered = node;
	if (tmt_mirror_enter(&tree, &entered) < 0)
		return false;
	if (entered != node) {
		TMT_BUFFER(path);
		tmt_node_add_path(&path, node);
		return !path.failed &&
		       visit(context, tree, tree->container, tmt_buffer_span(&path));
	}
	bool all_went_well = true;
	if (!node->file)
		TMT_FOR_CHILDREN(child, node)
			all_went_well &= visit_below(child, visit, context);
	return all_went_well;
}

bool tmt_index_visit_containers(struct tmt_tree *tree, tmt_index_container_visitor *visit,
				void *context)
{
	return visit_below(tree->root, visit, context);
}
