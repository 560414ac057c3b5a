/* The directories of .as/hf. Whenever one is entered after a change, the read-only files in all of
 * them are brought up to date. Side files that can be edited are tensor files, which stay. */
#include "base/interrupt.h"
#include "base/log.h"
#include "model/name.h"
#include "tree/handle.h"
#include "tree/tensor_file.h"
#include "tree/views/hf_file.h"

#include <fcntl.h>
#include <stdio.h>

struct hf_directory {
	struct tmt_tensor_node tensor;
	/* The rest is used in the top one alone. */
	pthread_mutex_t updating;
	bool is_filled;
	uint64_t generation; /* that it shows; guarded by the tree lock */
};

static const struct tmt_node_kind directory_kind;

/* Needs the tree lock. */
static struct tmt_node *top_of(struct tmt_node *directory)
{
	while (tmt_node_parent(directory) && tmt_node_parent(directory)->kind == &directory_kind)
		directory = tmt_node_parent(directory);
	return directory;
}

static struct tmt_node *add_directory(struct tmt_node *parent, const char *name, bool can_be_edited)
{
	struct tmt_node *node = tmt_node_add(parent, &directory_kind, name, true);
	if (!node)
		return NULL;
	tmt_as_tensor_node(node)->is_side_file = true;
	pthread_mutex_init(&((struct hf_directory *)node)->updating, NULL);
	node->permissions.mode &= can_be_edited ? ACCESSPERMS : 0555;
	return node;
}

/* Makes the directories of a path, and gives the last one and the file's name. -ENOTDIR if a file
 * is in the way. Needs both locks. */
static int make_way(struct tmt_node *top, struct tmt_span path, struct tmt_node **directory,
		    char name[static NAME_MAX + 1])
{
	struct tmt_name_cursor cursor = { path, false, 0 };
	*directory = top;
	for (struct tmt_span component; tmt_name_next(&cursor, &component);) {
		snprintf(name, NAME_MAX + 1, "%.*s", (int)component.len, component.bytes);
		if (tmt_name_at_end(cursor))
			return 0;
		*directory = tmt_node_child(*directory, component) ?:
				     add_directory(*directory, name, top == top->tree->side_files);
		if (!*directory || (*directory)->kind != &directory_kind)
			return *directory ? -ENOTDIR : -ENOMEM;
	}
	return -ENOTDIR;
}

static int show_file(struct tmt_node *top, struct tmt_hf_folder *folder,
		     const struct tmt_hf_file *file, const struct tmt_view_snapshot *snapshot)
{
	struct tmt_node *directory;
	char name[NAME_MAX + 1];
	TMT_TRY(make_way(top, tmt_span_of(file->path), &directory, name));
	struct tmt_node *old = tmt_node_child(directory, tmt_span_of(name));
	if (old && old->kind != &tmt_hf_file_kind)
		return -ENOTDIR;
	if (old && tmt_hf_file_renew(old, file, snapshot->generation))
		return 0;
	/* It keeps its place, so that a listing under way meets it once. */
	uint64_t cookie = old ? old->cookie : 0;
	if (old)
		tmt_node_remove(old);
	struct tmt_node *node = tmt_node_add(directory, &tmt_hf_file_kind, name, cookie == 0);
	if (!node)
		return -ENOMEM;
	if (cookie)
		tmt_node_list(node, cookie);
	tmt_hf_file_init(node, folder, file, snapshot);
	return 0;
}

static void remove_outdated(struct tmt_node *top, uint64_t generation)
{
	for (struct tmt_node *node = top, *next; node; node = next) {
		next = tmt_node_walk(top, node);
		if (node->kind == &tmt_hf_file_kind && tmt_hf_file_generation(node) != generation)
			tmt_node_remove(node);
	}
}

/* `*blocked` is set to a path that a side file is in the way of. */
static int show_folder(struct tmt_node *top, struct tmt_hf_folder *folder,
		       const struct tmt_view_snapshot *snapshot, const char **blocked)
{
	TMT_EDIT_LOCKED(top->tree);
	TMT_TREE_LOCKED(top->tree);
	TMT_FOR_HF_FILES(file, folder)
	{
		int rc = file->side_file && top == top->tree->side_files ?
				 0 :
				 show_file(top, folder, file, snapshot);
		if (rc == -ENOTDIR)
			*blocked = file->path;
		else
			TMT_TRY(rc);
	}
	remove_outdated(top, snapshot->generation);
	((struct hf_directory *)top)->is_filled = true;
	((struct hf_directory *)top)->generation = snapshot->generation;
	return 0;
}

static bool is_current(struct tmt_node *top)
{
	const struct hf_directory *own = (struct hf_directory *)top;
	TMT_TREE_LOCKED(top->tree);
	return !tmt_node_is_attached(top) ||
	       (own->is_filled && own->generation == top->tree->generation);
}

static int update(struct tmt_node *top, struct tmt_error *err)
{
	const struct tmt_container *container = top->tree->container;
	TMT_LOCK_RANK(TMT_RANK_GENERATOR);
	TMT_TRY_LOCKED(&((struct hf_directory *)top)->updating, err);
	if (is_current(top))
		return 0;
	struct tmt_view_snapshot snapshot;
	int rc = tmt_view_take_snapshot(top, &snapshot, err);
	TMT_AUTOMODEL struct tmt_model *model = snapshot.model;
	TMT_AUTOHFFOLDER struct tmt_hf_folder *folder = NULL;
	struct tmt_hf_settings settings = { .shard_size = container->options.shard_size,
					    .verify = container->options.verify };
	TMT_TRY(rc);
	TMT_TRY(tmt_hf_folder_new(container->runtime, model, settings, &folder, err));
	const char *blocked = NULL;
	if (show_folder(top, folder, &snapshot, &blocked) < 0)
		return tmt_fail_memory(err);
	if (blocked)
		tmt_log(TMT_ERROR, "%s: .as/hf lacks %s, since a side file is in its way",
			container->source->name, blocked);
	return 0;
}

static struct tmt_node *hold_top(struct tmt_node *directory)
{
	TMT_TREE_LOCKED(directory->tree);
	struct tmt_node *top = top_of(directory);
	top->references++;
	return top;
}

static int enter(struct tmt_node **directory)
{
	struct tmt_error err;
	struct tmt_node *top = hold_top(*directory);
	int rc = is_current(top) ? 0 : update(top, &err);
	if (rc < 0 && rc != -EINTR)
		tmt_tree_report(top, &err);
	TMT_TREE_LOCKED(top->tree);
	tmt_node_unref(top, 1);
	return rc == 0 || rc == -EINTR || rc == -ENOENT ? rc : -EIO;
}

/* Fails unless the place can be edited, and holds no weights. Adds a reference to each side file at
 * or below it whose bytes are those of an overlay's base to `borrowed`, which may be NULL. */
static int check_place(struct tmt_place place, struct tmt_buffer *borrowed, struct tmt_error *err)
{
	struct tmt_tree *tree = place.directory->tree;
	TMT_TREE_LOCKED(tree);
	if (top_of(place.directory) != tree->side_files)
		return tmt_fail(
			err, EPERM,
			"side files are edited in the top .as/hf, and with -o files only through an overlay");
	struct tmt_node *found = tmt_node_child(place.directory, tmt_span_of(place.name));
	TMT_FOR_SUBTREE(node, found) {
		if (node->kind == &tmt_hf_file_kind)
			return tmt_fail(err, EPERM, "%s shows the tensors; edit those instead",
					node->entry.name);
		if (!borrowed || !node->kind->file || !tmt_record_of(node)->tensor->parts->origin)
			continue;
		tmt_buffer_add(borrowed, &node, sizeof(struct tmt_node *));
		node->references += !borrowed->failed;
	}
	return borrowed ? tmt_buffer_check(borrowed, err) : 0;
}

static int create_file(struct tmt_place place, struct tmt_permissions permissions, int flags,
		       struct tmt_node **out, struct tmt_handle **handle, struct tmt_error *err)
{
	TMT_TRY(check_place(place, NULL, err));
	return tmt_tensor_directory_ops.create(place, permissions, flags, out, handle, err);
}

static int make_directory(struct tmt_place place, struct tmt_permissions permissions,
			  struct tmt_node **out, struct tmt_error *err)
{
	TMT_TRY(check_place(place, NULL, err));
	return tmt_tensor_directory_ops.mkdir(place, permissions, out, err);
}

static int remove_entry(struct tmt_place place, bool is_directory, struct tmt_error *err)
{
	TMT_TRY(check_place(place, NULL, err));
	return tmt_tensor_directory_ops.remove(place, is_directory, err);
}

/* The side files of a base may change without stranding its overlay, so the overlay must not refer
 * to one under another name. Growing the file and cutting it back makes it store a copy. */
static int store_copy(struct tmt_node *node, struct tmt_error *err)
{
	struct tmt_handle *handle;
	TMT_TRY(tmt_tree_open(node, O_WRONLY, &handle, err));
	uint64_t size = tmt_handle_traits(handle).size;
	int rc = tmt_tree_truncate(node, handle, size + 1, err);
	rc = rc ?: tmt_tree_truncate(node, handle, size, err);
	rc = rc ?: node->kind->file->commit(handle, TMT_AT_RELEASE, err);
	tmt_handle_abandon(handle);
	return rc;
}

static int rename_entry(struct tmt_place from, struct tmt_place to, unsigned flags,
			struct tmt_error *err)
{
	TMT_BUFFER(borrowed);
	int rc = check_place(from, &borrowed, err);
	rc = rc ?: check_place(to, flags & RENAME_EXCHANGE ? &borrowed : NULL, err);
	TMT_FOR_ITEMS(struct tmt_node *, node, &borrowed) {
		rc = rc ?: store_copy(*node, err);
		tmt_tree_forget(*node, 1);
	}
	return rc ?: tmt_tensor_directory_ops.rename(from, to, flags, err);
}

static void release_directory(struct tmt_node *node)
{
	tmt_node_remove_children(node, NULL);
}

static const struct tmt_node_kind directory_kind = {
	.size = sizeof(struct hf_directory),
	.directory =
		&(const struct tmt_directory_ops){
			.enter = enter,
			.create = create_file,
			.mkdir = make_directory,
			.remove = remove_entry,
			.rename = rename_entry,
		},
	.is_tensor_node = true,
	.has_volatile_names = true,
	.release = release_directory,
};

static bool add_side_file(struct tmt_node *top, const struct tmt_tensor *file)
{
	struct tmt_node *directory, *node;
	char name[NAME_MAX + 1];
	if (make_way(top, file->name, &directory, name) < 0 ||
	    !(node = tmt_node_add(directory, &tmt_tensor_file_kind, name, true)))
		return false;
	struct tmt_tensor_node *own = tmt_as_tensor_node(node);
	own->record = (struct tmt_record){ file, file, .role = TMT_TENSOR };
	own->position = file->position;
	own->is_side_file = true;
	const struct tmt_source *source = file->parts->source;
	if (file->parts->origin && source->ops != top->tree->container->source->ops) {
		node->permissions.mode = tmt_audience_limit(source->audience, node->permissions);
		node->mtime = source->mtime;
	}
	return true;
}

bool tmt_hf_build(struct tmt_node *parent)
{
	struct tmt_tree *tree = parent->tree;
	const struct tmt_container *container = tree->container;
	bool can_be_edited = tmt_node_parent(parent) == tree->root && tmt_tree_is_writable(tree) &&
			     (!container->files || container->overlay);
	struct tmt_node *top = add_directory(parent, "hf", can_be_edited);
	if (!top || !can_be_edited)
		return top;
	tree->side_files = top;
	TMT_FOR_SIDE_FILES(file, container->model)
	if (!add_side_file(top, file))
		return false;
	return true;
}
