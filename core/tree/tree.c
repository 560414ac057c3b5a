/* The calls of tree.h that act on names and statuses. Each passes its work to the node's kind. */
#include "model/name.h"
#include "tree/handle.h"
#include "tree/times.h"

#include <stdio.h>

struct tmt_node *tmt_tree_root(const struct tmt_tree *tree)
{
	return tree->root;
}

void tmt_tree_set_mountpoint(struct tmt_tree *tree, const char *path)
{
	tree->mountpoint = path;
}

void tmt_tree_observe(struct tmt_tree *tree, tmt_tree_observer *observer, void *context)
{
	tree->observer = observer;
	tree->observer_context = context;
}

static int enter(struct tmt_node **directory)
{
	const struct tmt_directory_ops *ops = (*directory)->kind->directory;
	return !ops ? -ENOTDIR : ops->enter ? ops->enter(directory) : 0;
}

static int provide(struct tmt_node *directory, struct tmt_span name)
{
	const struct tmt_directory_ops *ops = directory->kind->directory;
	return ops->provide ? ops->provide(directory, name) : 0;
}

/* Completes a reference that is about to leave the tree; see tmt_tree_forget(). */
static void hold_host(const struct tmt_node *node)
{
	struct tmt_node *host = node->tree->host;
	if (!host || node == node->tree->root)
		return;
	hold_host(host);
	TMT_TREE_LOCKED(host->tree);
	host->references++;
}

static int find_entry(struct tmt_node *directory, struct tmt_span name, struct tmt_entry *out)
{
	const struct tmt_directory_ops *ops = directory->kind->directory;
	TMT_TREE_LOCKED(directory->tree);
	if (tmt_span_is(name, "."))
		out->node = directory;
	else if (tmt_span_is(name, "..") && (directory->entry.parent || !directory->target))
		out->node = tmt_node_parent(directory) ?: directory;
	else if (ops->look_up)
		TMT_TRY(ops->look_up(directory, name, &out->node));
	else
		out->node = tmt_node_child(directory, name);
	if (!out->node)
		return -ENOENT;
	out->node->references++;
	return 0;
}

/* Gives the node with a reference. `*out` says whether a missing name may appear by itself. */
static int look_up(struct tmt_node *directory, struct tmt_span name, struct tmt_entry *out)
{
	struct tmt_node *given = directory;
	*out = (struct tmt_entry){ 0 };
	TMT_TRY(enter(&directory));
	if (name.len > NAME_MAX)
		return -ENAMETOOLONG;
	out->is_volatile =
		directory->kind->has_volatile_names && (tmt_tree_is_writable(directory->tree) ||
							directory->tree->container->options.follow);
	out->is_mirrored = directory->kind->has_mirrored_names;
	TMT_TRY(provide(directory, name));
	int rc = find_entry(directory, name, out);
	/* A checkpoint's folder lists its tensors, and still has its own files. */
	if (rc == -ENOENT && given != directory && given->kind->directory->provide) {
		out->is_mirrored = given->kind->has_mirrored_names;
		rc = provide(given, name) ?: find_entry(given, name, out);
	}
	TMT_TRY(rc);
	hold_host(out->node);
	return 0;
}

int tmt_node_find(struct tmt_node *directory, struct tmt_span name, struct tmt_node **out)
{
	struct tmt_entry entry;
	TMT_TRY(look_up(directory, name, &entry));
	*out = entry.node;
	return 0;
}

const char *tmt_tree_link_target(const struct tmt_node *node)
{
	return node->kind->link;
}

bool tmt_tree_listing_is_fixed(const struct tmt_node *directory)
{
	return !tmt_tree_is_writable(directory->tree) && !directory->kind->has_mirrored_names;
}

int tmt_tree_lookup(struct tmt_node *directory, const char *name, struct tmt_entry *out)
{
	TMT_TRY(look_up(directory, tmt_span_of(name), out));
	tmt_tree_stat(out->node, out);
	return 0;
}

/* Trades the reference to `*node` for one to what `path` names from there; after a failure there
 * is none. */
static int walk(struct tmt_node **node, const char *path)
{
	struct tmt_name_cursor cursor = { tmt_span_of(path), false, 0 };
	for (struct tmt_span component; tmt_name_next(&cursor, &component);) {
		struct tmt_entry found;
		int rc = look_up(*node, component, &found);
		const char *target = rc == 0 ? found.node->kind->link : NULL;
		tmt_tree_forget(target ? found.node : *node, 1);
		TMT_TRY(rc);
		if (target)
			TMT_TRY(walk(node, target));
		else
			*node = found.node;
	}
	return 0;
}

int tmt_tree_resolve(struct tmt_tree *tree, const char *path, struct tmt_entry *out)
{
	struct tmt_node *node = tree->root;
	TMT_TRY(walk(&node, path));
	tmt_tree_stat(node, out);
	return 0;
}

/* Gives the next entry with a reference, or NULL. */
static int next_entry(struct tmt_node *directory, uint64_t *cookie, char name[static NAME_MAX + 1],
		      struct tmt_node **out)
{
	TMT_TREE_LOCKED(directory->tree);
	if (*cookie < 2) {
		*out = ++*cookie == 2 ? tmt_node_parent(directory) ?: directory : directory;
		snprintf(name, NAME_MAX + 1, "%s", *cookie == 2 ? ".." : ".");
	} else if (directory->kind->directory->next) {
		TMT_TRY(directory->kind->directory->next(directory, cookie, name, out));
	} else if ((*out = tmt_node_child_after(directory, *cookie))) {
		*cookie = (*out)->cookie;
		*stpncpy(name, (*out)->entry.name, strnlen((*out)->entry.name, NAME_MAX)) = '\0';
	}
	if (*out)
		(*out)->references++;
	return 0;
}

int tmt_tree_list(struct tmt_node *directory, uint64_t cookie, bool reference,
		  tmt_tree_lister *accept, void *context)
{
	TMT_TRY(enter(&directory));
	if (cookie == 0)
		TMT_TRY(provide(directory, TMT_NO_SPAN));
	for (bool is_taken = true; is_taken;) {
		char name[NAME_MAX + 1];
		struct tmt_node *node;
		struct tmt_entry entry;
		TMT_TRY(next_entry(directory, &cookie, name, &node));
		if (!node)
			break;
		hold_host(node);
		tmt_tree_stat(node, &entry);
		entry.node = cookie > 2 ? node : NULL;
		is_taken = accept(context, name, &entry, cookie);
		if (!is_taken || !reference || !entry.node)
			tmt_tree_forget(node, 1);
	}
	return 0;
}

/* Gives the operations of a directory that is about to be changed. */
static int ops_for_change(const struct tmt_node *directory, const struct tmt_directory_ops **out,
			  struct tmt_error *err)
{
	TMT_TRY(tmt_tree_check_writable(directory->tree, err));
	if (directory->kind->is_state)
		return tmt_fail(err, EROFS, TMT_STATE_IS_READ_ONLY);
	*out = directory->kind->directory;
	return *out ? 0 : -ENOTDIR;
}

int tmt_tree_create(struct tmt_place place, struct tmt_permissions permissions, int flags,
		    struct tmt_entry *out, struct tmt_handle **handle, struct tmt_error *err)
{
	const struct tmt_directory_ops *ops;
	TMT_TRY(ops_for_change(place.directory, &ops, err));
	TMT_TRY(ops->create ? ops->create(place, permissions, flags, &out->node, handle, err) :
			      -EPERM);
	tmt_tree_stat(out->node, out);
	return 0;
}

int tmt_tree_mkdir(struct tmt_place place, struct tmt_permissions permissions,
		   struct tmt_entry *out, struct tmt_error *err)
{
	const struct tmt_directory_ops *ops;
	TMT_TRY(ops_for_change(place.directory, &ops, err));
	TMT_TRY(ops->mkdir ? ops->mkdir(place, permissions, &out->node, err) : -EPERM);
	tmt_tree_stat(out->node, out);
	return 0;
}

int tmt_tree_link(struct tmt_node *node, struct tmt_place place, struct tmt_entry *out,
		  struct tmt_error *err)
{
	const struct tmt_directory_ops *ops;
	TMT_TRY(ops_for_change(place.directory, &ops, err));
	bool is_foreign = node->tree != place.directory->tree;
	if (!ops->link || (is_foreign && !node->tree->link_out))
		return -EPERM;
	TMT_TRY((is_foreign ? node->tree->link_out : ops->link)(node, place, &out->node, err));
	tmt_tree_stat(out->node, out);
	return 0;
}

int tmt_tree_remove(struct tmt_place place, bool is_directory, struct tmt_error *err)
{
	const struct tmt_directory_ops *ops;
	TMT_TRY(ops_for_change(place.directory, &ops, err));
	return ops->remove ? ops->remove(place, is_directory, err) : -EPERM;
}

int tmt_tree_rename(struct tmt_place from, struct tmt_place to, unsigned flags,
		    struct tmt_error *err)
{
	const struct tmt_directory_ops *ops, *other;
	TMT_TRY(ops_for_change(from.directory, &ops, err));
	TMT_TRY(ops_for_change(to.directory, &other, err));
	if (flags & ~(unsigned)(RENAME_NOREPLACE | RENAME_EXCHANGE))
		return -EINVAL;
	if (!ops->rename || !other->rename)
		return -EPERM;
	return ops == other ? ops->rename(from, to, flags, err) : -EXDEV;
}

static int set_status(struct tmt_node *node, const struct stat *shown,
		      const struct tmt_status_change *change)
{
	/* A view has the permissions of its target, unless it shows a directory as one file. */
	struct tmt_node *owner = node->target ?: node;
	bool is_derived =
		node->kind->has_derived_permissions || !owner->kind->file != !node->kind->file;
	TMT_EDIT_LOCKED(node->tree);
	TMT_TREE_LOCKED(node->tree);
	struct tmt_permissions old = owner->permissions;
	if (is_derived)
		old = (struct tmt_permissions){ shown->st_uid, shown->st_gid,
						shown->st_mode & ALLPERMS };
	struct tmt_permissions new = {
		change->uid ? *change->uid : old.uid,
		change->gid ? *change->gid : old.gid,
		change->mode ? *change->mode & ALLPERMS : old.mode,
	};
	if (is_derived && memcmp(&old, &new, sizeof(old)) != 0)
		return -EPERM;
	if (!is_derived && (change->mode || change->uid || change->gid)) {
		owner->permissions = new;
		tmt_node_touch(owner, false);
		node->tree->mode_is_stale = true;
	}
	struct tmt_node *timed = node->kind->directory ? owner : node;
	if (change->atime)
		timed->atime = *change->atime;
	if (change->mtime)
		timed->mtime = *change->mtime;
	tmt_node_touch(timed, false);
	return 0;
}

int tmt_tree_set_status(struct tmt_node *node, const struct tmt_status_change *change)
{
	struct tmt_entry shown;
	tmt_tree_stat(node, &shown);
	struct tmt_node *owner = node->target ?: node;
	if (change->mtime && owner->kind->is_tensor_node && tmt_tree_is_writable(node->tree)) {
		struct tmt_error err = { "" };
		int rc = tmt_times_set(owner, *change->mtime, &err);
		if (rc < 0) {
			tmt_tree_report(node, &err);
			return rc;
		}
	}
	if (node->kind->is_state || node->tree->container->present)
		return -EROFS;
	TMT_TRY(set_status(node, &shown.status, change));
	if (node->target)
		tmt_tree_notify(node->target, "");
	return 0;
}

int tmt_tree_statfs(struct tmt_tree *tree, struct statvfs *out)
{
	const uint64_t block = 4096, size = tree->model.total_size,
		       count = tree->model.tensor_count;
	struct statvfs disk = { 0 };
	if (tmt_tree_is_writable(tree) &&
	    fstatvfs(tmt_store_source(tree->editor.store)->fd, &disk) < 0)
		return -errno;
	uint64_t free_blocks = disk.f_bavail * disk.f_frsize / block;
	uint64_t free_files = tmt_tree_is_writable(tree) ? TMT_MAX_TENSORS - count : 0;
	*out = (struct statvfs){
		.f_bsize = block,
		.f_frsize = block,
		.f_blocks = tmt_divide_up(size, block) + free_blocks,
		.f_bfree = free_blocks,
		.f_bavail = free_blocks,
		.f_files = count + free_files,
		.f_ffree = free_files,
		.f_favail = free_files,
		.f_namemax = NAME_MAX,
	};
	return 0;
}
