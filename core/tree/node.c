#include "tree/node.h"

#include "base/log.h"

/* Cookies 1 and 2 are those of "." and "..". */
enum { FIRST_COOKIE = 3 };

struct slot {
	uint64_t cookie;
	struct tmt_node *node; /* NULL where one was removed */
};

void tmt_node_free_list(struct tmt_node *node)
{
	for (struct tmt_node *next; node; node = next) {
		next = node->next;
		if (node->kind->free)
			node->kind->free(node);
		if (node->listing)
			tmt_buffer_free(&node->listing->slots);
		free(node->listing);
		free(node->entry.name);
		free(node);
	}
}

struct tmt_tree *tmt_tree_lock(struct tmt_tree *tree)
{
	tmt_lock_order_enter(TMT_RANK_TREE);
	pthread_mutex_lock(&tree->lock);
	return tree;
}

/* Freeing a node can be slow: it may give room back to the store, or close a decoder. */
void tmt_tree_unlock_at(struct tmt_tree **tree)
{
	struct tmt_node *released = TMT_TAKE((*tree)->released);
	pthread_mutex_unlock(&(*tree)->lock);
	tmt_lock_order_leave(&(enum tmt_lock_rank){ TMT_RANK_TREE });
	tmt_node_free_list(released);
}

static bool is_tensor_directory(const struct tmt_node *node)
{
	return node->kind->is_tensor_node && node->kind->directory;
}

void tmt_node_init(struct tmt_node *node, struct tmt_tree *tree, const struct tmt_node_kind *kind)
{
	/* The trees of a directory source are in one mount. */
	static _Atomic uint64_t last_inode;
	const struct tmt_options *options = &tree->container->options;
	mode_t mode = kind->directory ? 0777 : 0666;
	node->entry.is_directory = kind->directory;
	node->entry.separator = node->entry.separator ?: options->tree ? '.' : '/';
	node->kind = kind;
	node->tree = tree;
	node->inode = ++last_inode;
	node->references = 1;
	node->permissions =
		(struct tmt_permissions){ options->uid, options->gid, mode & ~options->umask };
	node->atime = node->mtime = node->ctime = tree->container->mtime;
	node->next = tree->nodes;
	if (node->next)
		node->next->previous = node;
	tree->nodes = node;
	tree->directory_count += is_tensor_directory(node);
}

struct tmt_node *tmt_node_new(struct tmt_tree *tree, const struct tmt_node_kind *kind)
{
	struct tmt_node *node = calloc(1, kind->size);
	if (node)
		tmt_node_init(node, tree, kind);
	return node;
}

void tmt_node_unref(struct tmt_node *node, uint64_t references)
{
	struct tmt_tree *tree = node->tree;
	assert(tmt_lock_is_held(TMT_RANK_TREE) && node->references >= references);
	if ((node->references -= references) > 0)
		return;
	*(node == tree->nodes ? &tree->nodes : &node->previous->next) = node->next;
	if (node->next)
		node->next->previous = node->previous;
	node->next = tree->released;
	tree->released = node;
	tree->directory_count -= is_tensor_directory(node);
	if (node->kind->release)
		node->kind->release(node);
	if (node->target)
		tmt_node_unref(node->target, 1);
}

static size_t slot_count(const struct tmt_listing *listing)
{
	return listing ? TMT_ITEM_COUNT(&listing->slots, struct slot) : 0;
}

/* The index of the first slot whose cookie is at least `cookie`. */
static size_t find_slot(const struct tmt_listing *listing, uint64_t cookie)
{
	size_t low = 0, high = slot_count(listing);
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (TMT_ITEMS(&listing->slots, struct slot)[middle].cookie < cookie)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static void drop_empty_slots(struct tmt_listing *listing)
{
	struct slot *slots = TMT_ITEMS(&listing->slots, struct slot);
	size_t kept = 0;
	for (size_t i = 0; i < slot_count(listing); i++)
		if (slots[i].node)
			slots[kept++] = slots[i];
	listing->slots.len = kept * sizeof(*slots);
}

uint64_t tmt_node_new_cookie(struct tmt_node *directory)
{
	if (!directory->listing && !(directory->listing = calloc(1, sizeof(struct tmt_listing))))
		return 0;
	struct tmt_listing *listing = directory->listing;
	if (slot_count(listing) > 2 * listing->child_count + 16)
		drop_empty_slots(listing);
	struct slot *slot = tmt_buffer_extend(&listing->slots, sizeof(*slot));
	listing->slots.failed = false;
	if (!slot)
		return 0;
	listing->last_cookie = tmt_max(listing->last_cookie + 1, FIRST_COOKIE);
	*slot = (struct slot){ listing->last_cookie, NULL };
	return slot->cookie;
}

static void set_listed(struct tmt_node *node, bool is_listed)
{
	struct tmt_listing *listing = tmt_node_parent(node)->listing;
	if (node->cookie == 0)
		return;
	struct slot *slots = TMT_ITEMS(&listing->slots, struct slot);
	slots[find_slot(listing, node->cookie)].node = is_listed ? node : NULL;
	size_t step = is_listed ? 1 : (size_t)-1;
	listing->child_count += step;
	listing->directory_count += node->kind->directory ? step : 0;
}

void tmt_node_list(struct tmt_node *node, uint64_t cookie)
{
	node->cookie = cookie;
	set_listed(node, true);
}

void tmt_node_attach(struct tmt_node *directory, struct tmt_node *node, uint64_t cookie)
{
	node->entry.parent = &directory->entry;
	tmt_paths_insert(&node->tree->names, &node->entry);
	tmt_node_list(node, cookie);
}

void tmt_node_detach(struct tmt_node *node)
{
	set_listed(node, false);
	tmt_paths_remove(&node->tree->names, &node->entry);
}

struct tmt_node *tmt_node_add(struct tmt_node *directory, const struct tmt_node_kind *kind,
			      const char *name, bool is_listed)
{
	uint64_t cookie = is_listed ? tmt_node_new_cookie(directory) : 0;
	struct tmt_node *node = cookie || !is_listed ? tmt_node_new(directory->tree, kind) : NULL;
	if (!node)
		return NULL;
	if (!tmt_dirent_set_name(&node->entry, tmt_span_of(name), TMT_NO_SPAN)) {
		tmt_node_unref(node, 1);
		return NULL;
	}
	tmt_node_attach(directory, node, cookie);
	return node;
}

void tmt_node_remove(struct tmt_node *node)
{
	tmt_node_detach(node);
	tmt_node_unref(node, 1);
}

void tmt_node_remove_children(struct tmt_node *directory, const char *const *unlisted)
{
	for (struct tmt_node *child; (child = tmt_node_child_after(directory, 0));)
		tmt_node_remove(child);
	for (; unlisted && *unlisted; unlisted++) {
		struct tmt_node *child = tmt_node_child(directory, tmt_span_of(*unlisted));
		if (child)
			tmt_node_remove(child);
	}
}

struct tmt_node *tmt_node_child_after(const struct tmt_node *directory, uint64_t cookie)
{
	const struct tmt_listing *listing = directory->listing;
	for (size_t i = find_slot(listing, cookie + 1); i < slot_count(listing); i++)
		if (TMT_ITEMS(&listing->slots, struct slot)[i].node)
			return TMT_ITEMS(&listing->slots, struct slot)[i].node;
	return NULL;
}

struct tmt_node *tmt_node_walk(const struct tmt_node *top, const struct tmt_node *node)
{
	struct tmt_node *next = tmt_node_child_after(node, 0);
	for (; !next && node != top; node = tmt_node_parent(node))
		next = tmt_node_child_after(tmt_node_parent(node), node->cookie);
	return next;
}

bool tmt_node_is_attached(const struct tmt_node *node)
{
	return node->entry.parent || node == node->tree->root ||
	       (node->target && node->target->entry.parent);
}

size_t tmt_node_depth(const struct tmt_node *node)
{
	size_t depth = 0;
	while ((node = tmt_node_parent(node)))
		depth++;
	return depth;
}

void tmt_node_touch(struct tmt_node *node, bool content_too)
{
	clock_gettime(CLOCK_REALTIME, &node->ctime);
	if (content_too)
		node->mtime = node->ctime;
}

void tmt_tree_stat(struct tmt_node *node, struct tmt_entry *out)
{
	const struct tmt_node_kind *kind = node->kind;
	if (kind->prepare)
		kind->prepare(node);
	TMT_TREE_LOCKED(node->tree);
	*out = (struct tmt_entry){
		.node = node,
		.status = {
			.st_ino = node->inode,
			.st_mode = node->permissions.mode,
			.st_nlink = kind->file ? 1 : 2 + (node->listing ? node->listing->directory_count : 0),
			.st_uid = node->permissions.uid,
			.st_gid = node->permissions.gid,
			/* Programs size their reads by this, and large reads are cheap ones. */
			.st_blksize = kind->file ? TMT_MIB : 32 * TMT_KIB,
			.st_atim = node->atime,
			.st_mtim = node->mtime,
			.st_ctim = node->ctime,
		},
	};
	if (kind->describe)
		kind->describe(node, out);
	struct stat *status = &out->status;
	status->st_mode |= kind->file ? S_IFREG : kind->link ? S_IFLNK : S_IFDIR;
	status->st_size = status->st_size < 0 ? INT64_MAX : status->st_size;
	status->st_blocks = (blkcnt_t)(((uint64_t)status->st_size + 511) / 512);
	if (!tmt_node_is_attached(node))
		status->st_nlink = 0;
}

static void drop_references(struct tmt_node *node, uint64_t references)
{
	TMT_TREE_LOCKED(node->tree);
	tmt_node_unref(node, references);
}

void tmt_tree_forget(struct tmt_node *node, uint64_t references)
{
	/* The kernel also forgets the root, which it never looked up. */
	if (node == node->tree->root)
		return;
	struct tmt_node *host = node->tree->host;
	drop_references(node, references);
	if (host)
		tmt_tree_forget(host, references);
}

bool tmt_tree_is_writable(const struct tmt_tree *tree)
{
	return tree->editor.store;
}

int tmt_tree_check_writable(const struct tmt_tree *tree, struct tmt_error *err)
{
	if (tmt_tree_is_writable(tree))
		return 0;
	if (tree->container->present)
		return tmt_fail(err, EROFS, TMT_STATE_IS_READ_ONLY);
	return tmt_fail(
		err, EROFS,
		"it is mounted read-only; mount a zTensor file with -w, or anything with -o overlay=FILE.zt");
}

void tmt_tree_notify(const struct tmt_node *node, const char *name)
{
	if (node->tree->observer)
		node->tree->observer(node->tree->observer_context, node, name);
}

void tmt_tree_report(const struct tmt_node *node, const struct tmt_error *err)
{
	TMT_BUFFER(path);
	struct tmt_tree *tree = node->tree;
	if (node != tree->root) {
		TMT_TREE_LOCKED(tree);
		bool is_in_view = node->target && !node->entry.parent;
		tmt_buffer_add_string(&path, is_in_view ? ".as/npy/" : "");
		tmt_dirent_add_path(&path, is_in_view ? &node->target->entry : &node->entry);
		tmt_buffer_add_string(&path, is_in_view && node->kind->file ? ".npy: " : ": ");
	}
	tmt_log(TMT_ERROR, "%s: %.400s%s", tree->container->source->name, tmt_buffer_string(&path),
		err->text);
}

void tmt_tree_count_loss(struct tmt_tree *tree)
{
	tree->losses++;
}
