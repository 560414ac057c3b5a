/* A directory of a mirror, and how its entries are kept up to date. */
#include "open/directory.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "open/checkpoint.h"
#include "tree/history/history.h"
#include "tree/mirror/mirror.h"

#include <stdio.h>

#define MODEL ".model"

/* A directory that is never listed is looked through this often as entries come, so that the nodes
 * of those that have gone are freed. */
enum { PRUNE_AFTER_MS = 10 * 1000 };
/* A directory becomes a checkpoint when its last file is written, and is tested this often. */
enum { PLAIN_FOR_MS = 250 };

static const char *const unlisted[] = { MODEL, ".as", ".meta", NULL };
static const struct tmt_node_kind local_kind, remote_kind;

static void describe_link(struct tmt_node *node, struct tmt_entry *entry)
{
	entry->status.st_mode = ACCESSPERMS;
	entry->status.st_nlink = 1;
	entry->status.st_size = (off_t)strlen(node->kind->link);
	entry->is_mirrored = true;
}

/* The kernel allows a directory only one name, so these are symbolic links. */
static const struct tmt_node_kind link_kinds[] = {
	{ sizeof(struct tmt_node), .link = MODEL "/.as", .describe = describe_link },
	{ sizeof(struct tmt_node), .link = MODEL "/.meta", .describe = describe_link },
};

static const struct tmt_node_kind *kind_of(const struct tmt_directory_entry *entry, bool is_remote)
{
	if (entry->kind == TMT_ENTRY_DIRECTORY)
		return is_remote ? &remote_kind : &local_kind;
	return entry->kind == TMT_ENTRY_PLAIN ? &tmt_mirror_plain_kind : &tmt_mirror_container_kind;
}

/* Entries are only changed under the directory's lock, so this one stays while that is held. */
static struct tmt_node *child_of(struct tmt_node *directory, const char *name)
{
	TMT_TREE_LOCKED(directory->tree);
	return tmt_node_child(directory, tmt_span_of(name));
}

static void remove_child(struct tmt_node *child)
{
	TMT_TREE_LOCKED(child->tree);
	tmt_node_remove(child);
}

/* Whether a listed node can go on standing for what is at its path now. */
static bool is_current(const struct tmt_node *node, const struct tmt_directory_entry *now)
{
	const struct tmt_mirror_node *mirror = tmt_as_mirror(node);
	if (!mirror->status.is_known)
		return true;
	if (mirror->status.device != now->status.device ||
	    mirror->status.inode != now->status.inode)
		return false;
	if (mirror->kind == TMT_ENTRY_DIRECTORY || now->kind == TMT_ENTRY_DIRECTORY)
		return mirror->kind == now->kind &&
		       !(mirror->tree && tmt_container_is_outdated(mirror->container));
	return mirror->tree ? !tmt_container_is_outdated(mirror->container) :
			      mirror->status.stamp == now->status.stamp;
}

static int add_child(void *context, const struct tmt_directory_entry *entry, struct tmt_error *err)
{
	struct tmt_node *directory = context, *node = child_of(directory, entry->name);
	const struct tmt_node_kind *kind =
		kind_of(entry, directory->tree->container->source->is_remote);
	bool stays = node && node->cookie != 0 && node->kind == kind && is_current(node, entry);
	TMT_TREE_LOCKED(directory->tree);
	if (!stays) {
		/* It keeps its place, so that a listing under way meets it once. */
		uint64_t cookie = node ? node->cookie : 0;
		if (node)
			tmt_node_remove(node);
		node = tmt_node_add(directory, kind, entry->name, cookie == 0);
		if (node && cookie)
			tmt_node_list(node, cookie);
		if (node && !tmt_mirror_init(node, entry))
			tmt_node_remove(TMT_TAKE(node));
	}
	if (node)
		tmt_as_mirror(node)->seen_in_listing = tmt_as_mirror(directory)->listing_number;
	return node ? 0 : tmt_fail_memory(err);
}

/* What lies at a local directory's path may be another directory by now, with other readers. */
static bool is_still_there(const struct tmt_node *directory)
{
	struct tmt_error ignored;
	struct tmt_directory_entry now = { .path = tmt_as_mirror(directory)->path };
	return directory == directory->tree->root ||
	       (tmt_source_examine(directory->tree->container->source, &now, &ignored) == 0 &&
		is_current(directory, &now));
}

static int list_all(struct tmt_node *directory, struct tmt_error *err)
{
	struct tmt_mirror_node *mirror = tmt_as_mirror(directory);
	mirror->listing_number++;
	if (is_still_there(directory))
		TMT_TRY(tmt_directory_read(directory->tree->container, mirror->path, add_child,
					   directory, err));
	mirror->listed_at_ms = tmt_now_ms();
	TMT_TREE_LOCKED(directory->tree);
	uint64_t cookie = 0;
	for (struct tmt_node *child; (child = tmt_node_child_after(directory, cookie));) {
		cookie = child->cookie;
		if (tmt_as_mirror(child)->seen_in_listing != mirror->listing_number)
			tmt_node_remove(child);
	}
	return 0;
}

static int update_entry(struct tmt_node *directory, const char *name, struct tmt_error *err)
{
	struct tmt_mirror_node *mirror = tmt_as_mirror(directory);
	const struct tmt_container *root = directory->tree->container;
	struct tmt_node *node = child_of(directory, name);
	if (node && node->cookie != 0) {
		struct tmt_directory_entry now = { .path = tmt_as_mirror(node)->path };
		if (tmt_source_examine(root->source, &now, err) == 0 && is_current(node, &now))
			return 0;
		remove_child(node);
	}
	if (is_still_there(directory))
		TMT_TRY(tmt_directory_read_entry(root, mirror->path, name, add_child, directory,
						 err));
	node = child_of(directory, name);
	mirror->listed_at_ms = mirror->listed_at_ms ?: tmt_now_ms();
	bool is_due =
		node && node->cookie != 0 && tmt_now_ms() - mirror->listed_at_ms > PRUNE_AFTER_MS;
	return is_due ? list_all(directory, err) : 0;
}

/* Gives a node for .model with a reference, which may still have to be loaded; or NULL if the
 * directory has an entry of that name. */
static int hold_model(struct tmt_node *directory, struct tmt_node **out, struct tmt_error *err)
{
	const struct tmt_mirror_node *mirror = tmt_as_mirror(directory);
	struct tmt_node *node = child_of(directory, MODEL);
	if (node && node->cookie != 0)
		return 0;
	if (node && tmt_as_mirror(node)->tree &&
	    tmt_container_is_outdated(tmt_as_mirror(node)->container))
		remove_child(TMT_TAKE(node));
	struct tmt_directory_entry entry = { .path = mirror->path,
					     .mtime = directory->tree->container->mtime };
	if (!node && tmt_source_examine(directory->tree->container->source, &entry, err) < 0)
		return 0;
	entry.kind = TMT_ENTRY_DIRECTORY;
	TMT_TREE_LOCKED(directory->tree);
	if (!node) {
		node = tmt_node_add(directory, &tmt_mirror_container_kind, MODEL, false);
		if (node && !tmt_mirror_init(node, &entry))
			tmt_node_remove(TMT_TAKE(node));
		if (!node)
			return tmt_fail_memory(err);
		tmt_as_mirror(node)->is_model = true;
	}
	node->references++;
	*out = node;
	return 0;
}

/* With `model`, also does hold_model(). */
static int update(struct tmt_node *directory, const char *name, struct tmt_node **model,
		  struct tmt_error *err)
{
	struct tmt_mirror_node *mirror = tmt_as_mirror(directory);
	TMT_LOCK_RANK(TMT_RANK_MIRROR);
	TMT_TRY_LOCKED(&mirror->lock, err);
	if (directory->kind == &remote_kind)
		TMT_TRY(mirror->listed_at_ms ? 0 : list_all(directory, err));
	else
		TMT_TRY(name ? update_entry(directory, name, err) : list_all(directory, err));
	const struct tmt_node *real = model && name ? child_of(directory, name) : NULL;
	return model && !(real && real->cookie != 0) ? hold_model(directory, model, err) : 0;
}

/* Makes the unlisted entries be there, or not, and drops the reference to `model`. */
static int set_model_entries(struct tmt_node *directory, struct tmt_node *model, bool exists)
{
	TMT_LOCK_RANK(TMT_RANK_MIRROR);
	TMT_LOCKED(&tmt_as_mirror(directory)->lock);
	TMT_TREE_LOCKED(directory->tree);
	int rc = 0;
	if (!exists && tmt_node_parent(model))
		tmt_node_remove(model);
	tmt_node_unref(model, 1);
	TMT_FOR_ARRAY(kind, link_kinds) {
		const char *name = kind->link + strlen(MODEL "/");
		struct tmt_node *link = tmt_node_child(directory, tmt_span_of(name));
		if (link && link->kind == kind && !exists)
			tmt_node_remove(link);
		else if (!link && exists && !tmt_node_add(directory, kind, name, false))
			rc = -ENOMEM;
	}
	return rc;
}

static int provide(struct tmt_node *directory, struct tmt_span wanted)
{
	if (tmt_span_is(wanted, ".") || tmt_span_is(wanted, ".."))
		return 0;
	char name[NAME_MAX + 1];
	snprintf(name, sizeof(name), "%.*s", (int)wanted.len, wanted.bytes ?: "");
	bool is_of_model = false;
	for (const char *const *known = unlisted; *known; known++)
		is_of_model |= strcmp(name, *known) == 0;
	struct tmt_error err;
	struct tmt_node *model = NULL;
	int rc = update(directory, wanted.bytes ? name : NULL, is_of_model ? &model : NULL, &err);
	if (rc < 0 && rc != -EINTR)
		tmt_log(TMT_ERROR, "%s", err.text);
	if (rc < 0 || !model)
		return rc == 0 || rc == -EINTR ? rc : -EIO;
	/* A model that fails to open is there all the same, and gives EIO to whoever enters it. */
	rc = tmt_mirror_load(model);
	return set_model_entries(directory, model, rc != -ENOMEDIUM) ?: rc == -EINTR ? rc : 0;
}

/* Finds out whether the directory has the marker of a checkpoint that lists its tensors. */
static int check_marks(struct tmt_node *directory, bool *is_marked, struct tmt_error *err)
{
	struct tmt_mirror_node *mirror = tmt_as_mirror(directory);
	tmt_marks marks = 0;
	TMT_LOCK_RANK(TMT_RANK_MIRROR);
	TMT_TRY_LOCKED(&mirror->lock, err);
	bool is_remote = directory->kind == &remote_kind;
	if (mirror->plain_at_ms && (is_remote || tmt_now_ms() - mirror->plain_at_ms < PLAIN_FOR_MS))
		return 0;
	if (is_remote) {
		TMT_TRY(mirror->listed_at_ms ? 0 : list_all(directory, err));
		TMT_TREE_LOCKED(directory->tree);
		TMT_FOR_CHILDREN(child, directory)
			if (child->kind->file)
				marks |= tmt_marks_of_name(child->entry.name);
	} else if (is_still_there(directory)) {
		TMT_TRY(tmt_marks_of_folder(directory->tree->container, mirror->path, &marks, err));
	}
	*is_marked = tmt_marks_listing(marks, true);
	mirror->plain_at_ms = *is_marked ? 0 : tmt_now_ms();
	return 0;
}

/* A checkpoint's tree stands for its directory, whose own entries can still be looked up. */
static int enter(struct tmt_node **directory)
{
	struct tmt_mirror_node *mirror = tmt_as_mirror(*directory);
	struct tmt_error err;
	bool is_marked = mirror->tree;
	int rc = is_marked ? 0 : check_marks(*directory, &is_marked, &err);
	if (rc < 0 && rc != -EINTR)
		tmt_log(TMT_ERROR, "%s", err.text);
	if (rc < 0 || !is_marked)
		return rc == 0 || rc == -EINTR ? rc : -EIO;
	rc = tmt_mirror_load(*directory);
	if (rc == 0)
		*directory = mirror->tree->root;
	if (rc != -ENOMEDIUM)
		return rc;
	TMT_LOCK_RANK(TMT_RANK_MIRROR);
	TMT_LOCKED(&mirror->lock);
	mirror->plain_at_ms = tmt_now_ms();
	return 0;
}

static void release_directory(struct tmt_node *node)
{
	tmt_node_remove_children(node, unlisted);
}

static void free_directory(struct tmt_node *node)
{
	bool is_root = node == node->tree->root;
	tmt_mirror_free_container(node);
	if (is_root)
		tmt_mirror_stop_idling();
}

#define DIRECTORY_KIND                                                                             \
	.size = sizeof(struct tmt_mirror_node),                                                    \
	.directory = &(const struct tmt_directory_ops){ enter, .provide = provide },               \
	.prepare = tmt_mirror_prepare, .describe = tmt_mirror_describe,                            \
	.release = release_directory, .free = free_directory

static const struct tmt_node_kind local_kind = { DIRECTORY_KIND, .has_mirrored_names = true };
static const struct tmt_node_kind remote_kind = { DIRECTORY_KIND };

int tmt_tree_new(struct tmt_container *container, struct tmt_tree **out, struct tmt_error *err)
{
	if (!container->directory)
		return tmt_build_with_history(container, out, err);
	TMT_AUTOTREE struct tmt_tree *tree = NULL;
	struct tmt_directory_entry root = { .kind = TMT_ENTRY_DIRECTORY,
					    .path = container->directory,
					    .mtime = container->source->mtime };
	TMT_TRY(tmt_build_empty(container, kind_of(&root, container->source->is_remote), &tree,
				err));
	TMT_TRY(tmt_source_examine(container->source, &root, err));
	if (!tmt_mirror_init(tree->root, &root))
		return tmt_fail_memory(err);
	/* A source that is a damaged checkpoint is refused, as a damaged file is. */
	bool is_marked = false;
	TMT_TRY(check_marks(tree->root, &is_marked, err));
	int rc = is_marked ? tmt_mirror_open_tree(tree->root, err) : 0;
	if (rc < 0 && rc != -ENOMEDIUM)
		return rc;
	*out = TMT_TAKE(tree);
	return 0;
}
