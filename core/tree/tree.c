/* The tree's life, and looking around in it. */
#include "base/log.h"
#include "model/name.h"
#include "tree/access.h"
#include "tree/build.h"
#include "tree/mirror.h"
#include "tree/views/as.h"
#include "tree/views/meta.h"
#include "tree/views/npy.h"

static int populate(struct tmt_tree *tree, struct tmt_error *err)
{
	if (!tmt_table_init(&tree->names) ||
	    !(tree->root = tmt_node_new(tree, TMT_AREA_TENSORS, NULL)))
		return tmt_fail_memory(err);
	if (tree->container->directory)
		return tmt_mirror_start(tree, err);
	TMT_TRY(tmt_meta_build(tree, err));
	TMT_TRY(tmt_views_build(tree, err));
	return tmt_build_tensors(tree, err);
}

int tmt_tree_new(struct tmt_container *container, struct tmt_tree **out, struct tmt_error *err)
{
	TMT_AUTOTREE struct tmt_tree *tree = calloc(1, sizeof(*tree));
	if (!tree)
		return tmt_fail_memory(err);
	tree->container = container;
	tree->editor.store = container->store;
	tree->editor.runtime = container->runtime;
	tree->editor.compress = container->options.compress;
	tree->editor.compress_level = container->options.compress_level;
	tree->editor.base_is_remote = container->remote;
	tree->mtime = tree->initial_mtime = container->mtime;
	tree->editor.planes = container->options.planes;
	if (container->options.planes && container->store &&
	    tmt_store_version(container->store) != &tmt_zt2)
		tmt_log(TMT_WARNING,
			"%s: option 'planes' needs zTensor 2; new tensors are stored as plain zstd",
			container->source->name);
	tree->attributes = container->model->attributes;
	pthread_mutex_init(&tree->editor.late_compression, NULL);
	pthread_mutex_init(&tree->generating, NULL);
	pthread_mutex_init(&tree->lock, NULL);
	TMT_TRY(populate(tree, err));
	*out = TMT_TAKE(tree);
	return 0;
}

void tmt_tree_free(struct tmt_tree *tree)
{
	if (!tree)
		return;
	tree->observer = NULL;
	/* The kernel does not release what was open when the mount went. */
	for (struct tmt_handle *handle = tree->handles, *next; handle; handle = next) {
		next = handle->next;
		tmt_handle_free(handle);
	}
	tmt_node_free_all(tree);
	tmt_meta_free(tree);
	tmt_table_free(&tree->names);
	tmt_buffer_free(&tree->attribute_bytes);
	tmt_attribute_index_free(&tree->attribute_index);
	free(tree);
}

bool tmt_tree_is_writable(const struct tmt_tree *tree)
{
	return tree->editor.store;
}

int tmt_tree_check_writable(const struct tmt_tree *tree, struct tmt_error *err)
{
	if (tmt_tree_is_writable(tree))
		return 0;
	return tmt_fail(
		err, EROFS,
		"it is mounted read-only; mount a zTensor file with -w, or anything with -o overlay=FILE.zt");
}

void tmt_tree_set_mountpoint(struct tmt_tree *tree, const char *path)
{
	tree->mountpoint = path;
}

void tmt_tree_note_change(struct tmt_tree *tree)
{
	tree->generation++;
	clock_gettime(CLOCK_REALTIME, &tree->mtime);
}

void tmt_tree_lock_generating(struct tmt_tree *tree)
{
	pthread_mutex_unlock(&tree->lock);
	pthread_mutex_lock(&tree->generating);
	pthread_mutex_lock(&tree->lock);
}

struct tmt_node *tmt_tree_root(const struct tmt_tree *tree)
{
	return tree->root;
}

void tmt_tree_report(struct tmt_tree *tree, const struct tmt_node *node,
		     const struct tmt_error *err)
{
	TMT_BUFFER(path);
	tree = node ? node->tree : tree;
	if (node && node != tree->root) {
		TMT_LOCKED(&tree->lock);
		tmt_node_add_path(&path, node);
		tmt_buffer_add_string(&path, ": ");
	}
	tmt_log(TMT_ERROR, "%s: %.400s%s", tree->container->source->name, tmt_buffer_string(&path),
		err->text);
}

void tmt_tree_observe(struct tmt_tree *tree, tmt_tree_observer *observer, void *context)
{
	tree->observer = observer;
	tree->observer_context = context;
}

void tmt_tree_tell_of_name(const struct tmt_tree *tree, struct tmt_place place)
{
	if (tree->observer)
		tree->observer(tree->observer_context, place.directory, place.name);
}

void tmt_tree_tell_of_content(const struct tmt_tree *tree, const struct tmt_node *node)
{
	if (tree->observer)
		tree->observer(tree->observer_context, node, NULL);
}

void tmt_tree_tell_of_status(const struct tmt_tree *tree, const struct tmt_node *node)
{
	if (tree->observer)
		tree->observer(tree->observer_context, node, "");
}

static int look_up(struct tmt_tree *tree, struct tmt_node *directory, struct tmt_span name,
		   struct tmt_node **out)
{
	if (directory->file)
		return -ENOTDIR;
	if (name.len > NAME_MAX)
		return -ENAMETOOLONG;
	if (directory == tree->views_directory)
		TMT_TRY(tmt_views_refresh(tree));
	if (tmt_span_is(name, "."))
		*out = directory;
	else if (directory->shown && !(directory->parent && tmt_span_is(name, "..")))
		return tmt_npy_look_up(tree, directory, name, out);
	else if (tmt_span_is(name, ".."))
		*out = directory->parent ? directory->parent : directory;
	else
		*out = tmt_node_child(tree, directory, name);
	return *out ? 0 : -ENOENT;
}

int tmt_tree_lookup(struct tmt_tree *tree, struct tmt_node *directory, const char *name,
		    struct tmt_entry *out)
{
	struct tmt_node *node;
	TMT_TRY(tmt_mirror_enter(&tree, &directory));
	TMT_LOCKED(&tree->lock);
	*out = (struct tmt_entry){ .is_volatile =
					   directory->area == TMT_AREA_ATTRIBUTES ||
					   (directory->shown && tmt_tree_is_writable(tree)) };
	TMT_TRY(look_up(tree, directory, tmt_span_of(name), &node));
	node->references++;
	tmt_node_describe(tree, node, out);
	return 0;
}

int tmt_tree_resolve(struct tmt_tree *tree, const char *path, struct tmt_entry *out)
{
	struct tmt_name_cursor cursor = { tmt_span_of(path), false, 0 };
	struct tmt_node *node = tree->root;
	for (struct tmt_span component; tmt_name_next(&cursor, &component);) {
		TMT_TRY(tmt_mirror_enter(&tree, &node));
		TMT_LOCKED(&tree->lock);
		TMT_TRY(look_up(tree, node, component, &node));
	}
	TMT_LOCKED(&tree->lock);
	node->references++;
	tmt_node_describe(tree, node, out);
	return 0;
}

void tmt_tree_forget(struct tmt_tree *tree, struct tmt_node *node, uint64_t references)
{
	tree = node->tree;
	TMT_LOCKED(&tree->lock);
	/* The kernel also forgets the root, which it never looked up. */
	if (node != tree->root)
		tmt_node_unref(tree, node, references);
}

void tmt_tree_stat(struct tmt_tree *tree, struct tmt_node *node, struct tmt_entry *out)
{
	tree = node->tree;
	tmt_mirror_refresh(node);
	TMT_LOCKED(&tree->lock);
	tmt_node_describe(tree, node, out);
}

int tmt_tree_list(struct tmt_tree *tree, struct tmt_node *directory, uint64_t cookie,
		  bool reference, tmt_tree_lister *accept, void *context)
{
	struct tmt_entry entry;
	TMT_TRY(tmt_mirror_enter(&tree, &directory));
	TMT_LOCKED(&tree->lock);
	for (; cookie < 2; cookie++) {
		tmt_node_describe(tree, cookie && directory->parent ? directory->parent : directory,
				  &entry);
		entry.node = NULL;
		if (!accept(context, cookie ? ".." : ".", &entry, cookie + 1))
			return 0;
	}
	if (directory->shown)
		return tmt_npy_list(tree, directory, cookie, reference, accept, context);
	if (directory == tree->views_directory)
		TMT_TRY(tmt_views_refresh(tree));
	for (struct tmt_node *child; (child = tmt_node_child_after(directory, cookie));) {
		child->references++;
		tmt_node_describe(tree, child, &entry);
		cookie = child->cookie;
		bool is_taken = accept(context, child->name, &entry, cookie);
		tmt_node_unref(tree, child, !(is_taken && reference));
		if (!is_taken)
			break;
	}
	return 0;
}

/* The node that has the mode and owner which `node` shows, or NULL if they are worked out. */
static struct tmt_node *owner_of_identity(struct tmt_node *node)
{
	if (node->shown)
		return !node->file == !node->shown->file ? node->shown : NULL;
	bool is_derived =
		node->area == TMT_AREA_ATTRIBUTES || (node->area == TMT_AREA_META && node->file);
	return is_derived ? NULL : node;
}

static int set_status(struct tmt_tree *tree, struct tmt_node *node,
		      const struct tmt_status_change *change)
{
	TMT_LOCKED(&tree->lock);
	struct tmt_identity old = tmt_access_identity(tree, node);
	struct tmt_node *owner = owner_of_identity(node);
	struct tmt_identity new = owner ? owner->identity : old;
	new.mode = change->mode ? *change->mode & 07777 : new.mode;
	new.uid = change->uid ? *change->uid : new.uid;
	new.gid = change->gid ? *change->gid : new.gid;
	if (!owner && memcmp(&old, &new, sizeof(old)) != 0)
		return -EPERM;
	if (owner && (change->mode || change->uid || change->gid)) {
		owner->identity = new;
		tmt_node_touch(owner, false);
		tmt_access_forget(tree);
	}
	struct tmt_node *timed = node->shown && !node->file ? node->shown : node;
	if (change->atime)
		timed->atime = *change->atime;
	if (change->mtime)
		timed->mtime = *change->mtime;
	tmt_node_touch(timed, false);
	return 0;
}

int tmt_tree_set_status(struct tmt_tree *tree, struct tmt_node *node,
			const struct tmt_status_change *change)
{
	tree = node->tree;
	TMT_TRY(set_status(tree, node, change));
	if (node->shown)
		tmt_tree_tell_of_status(tree, node->shown);
	return 0;
}

int tmt_tree_statfs(struct tmt_tree *tree, struct statvfs *out)
{
	const uint64_t block = 4096;
	struct statvfs disk = { 0 };
	if (tmt_tree_is_writable(tree) &&
	    fstatvfs(tmt_store_source(tree->editor.store)->fd, &disk) < 0)
		return -errno;

	TMT_LOCKED(&tree->lock);
	struct tmt_totals totals =
		tree->report_cache ? tmt_meta_totals(tree) : (struct tmt_totals){ 0 };
	uint64_t free_blocks = disk.f_bavail * disk.f_frsize / block;
	uint64_t free_files = tmt_tree_is_writable(tree) ? TMT_MAX_TENSORS - totals.tensors : 0;
	*out = (struct statvfs){
		.f_bsize = block,
		.f_frsize = block,
		.f_blocks = totals.size / block + (totals.size % block != 0) + free_blocks,
		.f_bfree = free_blocks,
		.f_bavail = free_blocks,
		.f_files = totals.tensors + free_files,
		.f_ffree = free_files,
		.f_favail = free_files,
		.f_namemax = NAME_MAX,
	};
	return 0;
}
