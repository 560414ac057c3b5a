#include "tree/node.h"

#include "tree/access.h"
#include "tree/mirror.h"

/* Cookies 1 and 2 are those of "." and "..". */
enum { FIRST_COOKIE = 3 };

struct tmt_node *tmt_node_new(struct tmt_tree *tree, enum tmt_area area,
			      const struct tmt_file_ops *file)
{
	struct tmt_node *node = calloc(1, sizeof(*node));
	if (!node)
		return NULL;
	/* The trees of a directory source are in one mount. */
	static _Atomic uint64_t last_inode;
	node->inode = ++last_inode;
	node->tree = tree;
	node->references = 1;
	node->area = area;
	node->file = file;
	node->atime = node->mtime = node->ctime = tree->initial_mtime;
	const struct tmt_options *options = &tree->container->options;
	mode_t mode = !file ? 0777 : file->write ? 0666 : 0444;
	node->identity =
		(struct tmt_identity){ mode & ~options->umask, options->uid, options->gid };
	if (!file) {
		tree->directory_count += area == TMT_AREA_TENSORS;
		node->last_cookie = FIRST_COOKIE - 1;
		node->separator = options->tree ? '.' : '/';
	}
	node->next = tree->nodes;
	if (node->next)
		node->next->previous = node;
	tree->nodes = node;
	return node;
}

void tmt_record_free(struct tmt_record *record)
{
	if (record->is_owned)
		free(record->tensor);
	free(record->wanted);
	free(record->mismatch);
	*record = (struct tmt_record){ 0 };
}

static void free_node(struct tmt_tree *tree, struct tmt_node *node)
{
	*(node == tree->nodes ? &tree->nodes : &node->previous->next) = node->next;
	if (node->next)
		node->next->previous = node->previous;
	tree->directory_count -= !node->file && node->area == TMT_AREA_TENSORS;
	if (!node->file)
		tmt_buffer_free(&node->listing);
	else if (node->file->free)
		node->file->free(node);
	if (node->shown) {
		struct tmt_node **twin =
			node->file ? &node->shown->file_twin : &node->shown->directory_twin;
		if (*twin == node)
			*twin = NULL;
		tmt_node_unref(tree, node->shown, 1);
	}
	tmt_mirror_free(node->mirror);
	tmt_record_free(&node->record);
	free(node->name);
	free(node);
}

void tmt_node_unref(struct tmt_tree *tree, struct tmt_node *node, uint64_t references)
{
	assert(node->references >= references);
	node->references -= references;
	if (node->references == 0)
		free_node(tree, node);
}

void tmt_node_free_all(struct tmt_tree *tree)
{
	/* The newest first, so each twin goes before the node that it shows. */
	while (tree->nodes)
		free_node(tree, tree->nodes);
}

struct tmt_node_name tmt_node_name_new(struct tmt_span name, struct tmt_span unescaped)
{
	bool differs = unescaped.bytes && !tmt_span_equal(name, unescaped);
	struct tmt_node_name made = { malloc(name.len + 1 + (differs ? unescaped.len : 0)),
				      TMT_NO_SPAN };
	if (!made.name)
		return made;
	memcpy(made.name, name.bytes, name.len);
	made.name[name.len] = '\0';
	if (differs)
		made.unescaped = (struct tmt_span){
			memcpy(made.name + name.len + 1, unescaped.bytes, unescaped.len),
			unescaped.len,
		};
	return made;
}

struct tmt_node_name tmt_node_rename(struct tmt_node *node, struct tmt_node_name name)
{
	struct tmt_node_name old = { node->name, node->unescaped };
	node->name = name.name;
	node->unescaped = name.unescaped;
	return old;
}

static uint64_t hash_name(const struct tmt_node *directory, struct tmt_span name)
{
	return tmt_hash(name.bytes, name.len, (uintptr_t)directory);
}

struct tmt_node *tmt_node_child(const struct tmt_tree *tree, const struct tmt_node *directory,
				struct tmt_span name)
{
	uint64_t hash = hash_name(directory, name);
	for (struct tmt_link *link = NULL; (link = tmt_table_next(&tree->names, hash, link));) {
		struct tmt_node *node = (struct tmt_node *)link;
		if (node->parent == directory && tmt_span_is(name, node->name))
			return node;
	}
	return NULL;
}

static size_t listed_count(const struct tmt_node *directory)
{
	return TMT_ITEM_COUNT(&directory->listing, struct tmt_listed);
}

/* The index of the first place whose cookie is at least `cookie`. */
static size_t place_of(const struct tmt_node *directory, uint64_t cookie)
{
	size_t low = 0, high = listed_count(directory);
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (TMT_ITEMS(&directory->listing, struct tmt_listed)[middle].cookie < cookie)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

uint64_t tmt_node_new_cookie(struct tmt_node *directory)
{
	if (listed_count(directory) > 2 * directory->child_count + 16) {
		struct tmt_listed *places = TMT_ITEMS(&directory->listing, struct tmt_listed);
		size_t kept = 0;
		for (size_t i = 0; i < listed_count(directory); i++)
			if (places[i].node)
				places[kept++] = places[i];
		directory->listing.len = kept * sizeof(*places);
	}
	struct tmt_listed *place = tmt_buffer_extend(&directory->listing, sizeof(*place));
	directory->listing.failed = false;
	if (!place)
		return 0;
	*place = (struct tmt_listed){ ++directory->last_cookie, NULL };
	return place->cookie;
}

static void set_listed(struct tmt_node *node, bool is_listed)
{
	struct tmt_node *directory = node->parent;
	if (node->cookie == 0)
		return;
	TMT_ITEMS(&directory->listing, struct tmt_listed)
	[place_of(directory, node->cookie)].node = is_listed ? node : NULL;
	size_t step = is_listed ? 1 : (size_t)-1;
	directory->child_count += step;
	directory->directory_count += node->file ? 0 : step;
}

void tmt_node_attach(struct tmt_tree *tree, struct tmt_node *directory, struct tmt_node *node,
		     uint64_t cookie)
{
	node->parent = directory;
	node->cookie = cookie;
	tmt_table_add(&tree->names, &node->link, hash_name(directory, tmt_span_of(node->name)));
	set_listed(node, true);
}

void tmt_node_detach(struct tmt_tree *tree, struct tmt_node *node)
{
	set_listed(node, false);
	tmt_table_remove(&tree->names, &node->link);
	node->parent = NULL;
}

struct tmt_node *tmt_node_add(struct tmt_tree *tree, struct tmt_node *directory,
			      const struct tmt_file_ops *file, struct tmt_span name,
			      struct tmt_span unescaped)
{
	uint64_t cookie = tmt_node_new_cookie(directory);
	struct tmt_node *node = cookie ? tmt_node_new(tree, directory->area, file) : NULL;
	if (!node)
		return NULL;
	tmt_node_rename(node, tmt_node_name_new(name, unescaped));
	if (!node->name) {
		free_node(tree, node);
		return NULL;
	}
	tmt_node_attach(tree, directory, node, cookie);
	return node;
}

struct tmt_node *tmt_node_add_unlisted(struct tmt_tree *tree, const char *name)
{
	struct tmt_node *node = tmt_node_new(tree, TMT_AREA_META, NULL);
	if (!node || !(node->name = strdup(name)))
		return NULL;
	node->identity.mode &= 0555;
	tmt_node_attach(tree, tree->root, node, 0);
	return node;
}

void tmt_node_remove(struct tmt_tree *tree, struct tmt_node *node)
{
	tmt_node_detach(tree, node);
	tmt_node_unref(tree, node, 1);
}

struct tmt_node *tmt_node_child_after(const struct tmt_node *directory, uint64_t cookie)
{
	const struct tmt_listed *places = TMT_ITEMS(&directory->listing, struct tmt_listed);
	for (size_t i = place_of(directory, cookie + 1); i < listed_count(directory); i++)
		if (places[i].node)
			return places[i].node;
	return NULL;
}

bool tmt_node_is_attached(const struct tmt_tree *tree, const struct tmt_node *node)
{
	return node->parent || node == tree->root || (node->shown && node->shown->parent);
}

size_t tmt_node_depth(const struct tmt_node *node)
{
	size_t depth = 0;
	for (; node->parent; node = node->parent)
		depth++;
	return depth;
}

struct tmt_span tmt_node_component(const struct tmt_node *node)
{
	return node->unescaped.bytes ? node->unescaped : tmt_span_of(node->name);
}

void tmt_node_add_path(struct tmt_buffer *out, const struct tmt_node *node)
{
	if (node->shown && !node->parent) {
		tmt_buffer_add_string(out, ".as/npy/");
		tmt_node_add_path(out, node->shown);
		tmt_buffer_add_string(out, node->file ? ".npy" : "");
		return;
	}
	if (node->parent && node->parent->parent) {
		tmt_node_add_path(out, node->parent);
		tmt_buffer_add_byte(out, '/');
	}
	tmt_buffer_add_string(out, node->name ? node->name : ".");
}

void tmt_node_add_key(struct tmt_buffer *out, const struct tmt_tree *tree,
		      const struct tmt_node *directory, struct tmt_span component)
{
	if (directory->parent) {
		tmt_node_add_key(out, tree, directory->parent, tmt_node_component(directory));
		tmt_buffer_add_byte(out, (unsigned char)directory->separator);
	} else {
		tmt_buffer_add_span(out, tree->container->model->prefix);
	}
	tmt_buffer_add_span(out, component);
}

void tmt_node_touch(struct tmt_node *node, bool content_too)
{
	clock_gettime(CLOCK_REALTIME, &node->ctime);
	if (content_too)
		node->mtime = node->ctime;
}

bool tmt_node_touch_moved(struct tmt_node *node)
{
	bool is_initial =
		memcmp(&node->mtime, &node->tree->initial_mtime, sizeof(node->mtime)) == 0;
	if (is_initial)
		tmt_node_touch(node, true);
	return is_initial;
}

static bool is_volatile(const struct tmt_tree *tree, const struct tmt_node *node)
{
	if (node->area == TMT_AREA_NPY || node == tree->attributes_directory)
		return tmt_tree_is_writable(tree);
	/* A file that has never been committed disappears if its first commit fails. */
	return node->file && !node->mirror &&
	       (node->area != TMT_AREA_TENSORS || node->record.role == TMT_UNSAVED);
}

void tmt_node_describe(struct tmt_tree *tree, struct tmt_node *node, struct tmt_entry *out)
{
	uint64_t size = node->file ? tmt_min(node->file->size(tree, node), INT64_MAX) : 0;
	nlink_t links = node->file || node->mirror || node->shown ? 1 : 2 + node->directory_count;
	struct tmt_identity identity = tmt_access_identity(tree, node);
	const struct tmt_node *timed = node->shown && !node->file ? node->shown : node;
	*out = (struct tmt_entry){
		.node = node,
		.status = {
			.st_ino = node->inode,
			.st_mode = (node->file ? S_IFREG : S_IFDIR) | identity.mode,
			.st_nlink = tmt_node_is_attached(tree, node) ? links : 0,
			.st_uid = identity.uid,
			.st_gid = identity.gid,
			.st_size = (off_t)size,
			/* Programs size their reads by this, and large reads are cheap ones. */
			.st_blksize = node->file ? TMT_MIB : 32 * TMT_KIB,
			.st_blocks = (blkcnt_t)((size + 511) / 512),
			.st_atim = timed->atime,
			.st_mtim = timed->mtime,
			.st_ctim = timed->ctime,
		},
		.is_volatile = is_volatile(tree, node),
		.is_mirrored = node->mirror != NULL,
	};
}
