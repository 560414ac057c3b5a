#include "tree/mirror.h"

#include "base/interrupt.h"
#include "base/log.h"
#include "open/directory.h"
#include "source/file.h"
#include "tree/index.h"

struct tmt_mirror {
	enum tmt_entry_kind kind;
	uint64_t size;

	pthread_mutex_t lock; /* for the rest; taken before the tree's */
	bool is_loaded, has_failed;
	struct tmt_container *container;
	struct tmt_tree *tree;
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

static int attach_mirror(struct tmt_node *node, const struct tmt_directory_entry *entry,
			 struct tmt_error *err)
{
	size_t path_size = strlen(entry->path) + 1;
	node->mirror = calloc(1, sizeof(*node->mirror) + path_size);
	if (!node->mirror)
		return tmt_fail_memory(err);
	node->mirror->kind = entry->kind;
	node->mirror->size = entry->size;
	memcpy(node->mirror->path, entry->path, path_size);
	pthread_mutex_init(&node->mirror->lock, NULL);
	node->atime = node->mtime = node->ctime = entry->mtime;
	return 0;
}

int tmt_mirror_start(struct tmt_tree *tree, struct tmt_error *err)
{
	struct tmt_directory_entry root = { .kind = TMT_ENTRY_DIRECTORY,
					    .path = tree->container->directory,
					    .mtime = tree->container->source->mtime };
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
	     memcmp(&source->mtime, &handle->node->mtime, sizeof(source->mtime)) != 0))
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
	struct tmt_node *node = tmt_node_add(directory->tree, directory,
					     entry->kind == TMT_ENTRY_PLAIN ? &plain_ops : NULL,
					     tmt_span_of(entry->name), TMT_NO_SPAN);
	int rc = node ? attach_mirror(node, entry, err) : tmt_fail_memory(err);
	if (node && rc < 0)
		tmt_node_remove(directory->tree, node);
	return rc;
}

static int load(struct tmt_node *node, struct tmt_error *err)
{
	struct tmt_mirror *mirror = node->mirror;
	if (mirror->kind == TMT_ENTRY_DIRECTORY)
		return tmt_directory_read(node->tree->container->remote, mirror->path, add_child,
					  node, err);
	TMT_TRY(tmt_container_open_within(node->tree->container, mirror->path, &mirror->container,
					  err));
	TMT_TRY(tmt_tree_new(mirror->container, &mirror->tree, err));
	mirror->tree->root->inode = node->inode;
	return 0;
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
	if (rc == -EINTR && !mirror->container)
		return rc;
	if (rc < 0) {
		tmt_log(TMT_ERROR, "%s", err.text);
		/* A server may come back. Unless memory ran out, nothing has been built yet. */
		if ((*tree)->container->remote && rc != -ENOMEM && !mirror->container)
			return -EIO;
		mirror->has_failed = true;
	}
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
