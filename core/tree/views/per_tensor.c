#include "tree/views/per_tensor.h"

#include "tree/times.h"
#include "tree/views/views.h"

#include <stdio.h>

#define HASH_LEN (sizeof("~01234567") - 1)

static const struct tmt_per_tensor_view *view_of(const struct tmt_node *directory)
{
	return (const struct tmt_per_tensor_view *)directory->kind;
}

/* Where a tensor node keeps the view's file or directory for it. */
static struct tmt_node **slot_of(const struct tmt_per_tensor_view *view, struct tmt_node *target,
				 bool is_file)
{
	return (struct tmt_node **)(void *)((char *)target +
					    (is_file ? view->file_at : view->directory_at));
}

static bool shows_as_directory(const struct tmt_node *node)
{
	return !node->kind->file && node->cookie != 0 &&
	       (tmt_record_of(node)->role != TMT_TENSOR ||
		tmt_node_child_count(node) > tmt_record_of(node)->tensor->part_count);
}

static bool shows_as_file(const struct tmt_per_tensor_view *view, const struct tmt_node *node)
{
	return tmt_record_of(node)->role == TMT_TENSOR ||
	       (tmt_record_of(node)->role == TMT_UNSAVED && view->is_being_created &&
		view->is_being_created(node));
}

/* A name too long for the suffix, or that would then be a directory's, is cut and gets a hash. */
static struct tmt_span file_name(const struct tmt_per_tensor_view *view,
				 const struct tmt_node *node, char out[static NAME_MAX + 1])
{
	size_t len = strlen(node->entry.name), ending = HASH_LEN + strlen(view->suffix);
	if (snprintf(out, NAME_MAX + 1, "%s%s", node->entry.name, view->suffix) <= NAME_MAX) {
		const struct tmt_node *rival =
			tmt_node_child(tmt_node_parent(node), tmt_span_of(out));
		if (!rival || !shows_as_directory(rival))
			return tmt_span_of(out);
	}
	uint32_t hash = (uint32_t)tmt_hash(node->entry.name, len, 0);
	for (len = tmt_min(len, NAME_MAX - ending); (node->entry.name[len] & 0xc0) == 0x80;)
		len--;
	snprintf(out + len, ending + 1, "~%08" PRIx32 "%s", hash, view->suffix);
	return tmt_span_of(out);
}

struct tmt_node *tmt_per_tensor_target(const struct tmt_node *directory, struct tmt_span name,
				       bool *is_file)
{
	const struct tmt_per_tensor_view *view = view_of(directory);
	struct tmt_node *node = tmt_node_child(directory->target, name);
	*is_file = !node || !shows_as_directory(node);
	if (!*is_file)
		return node;
	if (!tmt_span_ends(name, view->suffix))
		return NULL;
	node = tmt_node_child(directory->target,
			      (struct tmt_span){ name.bytes, name.len - strlen(view->suffix) });
	if (node && node->kind->is_tensor_node && shows_as_file(view, node))
		return node;
	char hashed[NAME_MAX + 1];
	size_t ending = HASH_LEN + strlen(view->suffix);
	if (name.len > ending && name.bytes[name.len - ending] == '~')
		TMT_FOR_CHILDREN(child, directory->target)
			if (shows_as_file(view, child) &&
			    tmt_span_equal(file_name(view, child, hashed), name))
				return child;
	return NULL;
}

/* The same for as long as the tensor stays as it is, however often the node is made. */
static uint64_t inode_for(const struct tmt_per_tensor_view *view, const struct tmt_node *target,
			  bool is_file)
{
	uint64_t version = is_file ? tmt_as_tensor_node(target)->version % (1U << 20) : 0;
	return (uint64_t)1 << 62 | (uint64_t)view->number << 60 | version << 40 |
	       target->inode << 1 | is_file;
}

int tmt_per_tensor_node(const struct tmt_per_tensor_view *view, struct tmt_node *target,
			bool is_file, struct tmt_node **out)
{
	struct tmt_node **existing = slot_of(view, target, is_file);
	if ((*out = *existing) && (!is_file || view->is_current(*out)))
		return 0;
	struct tmt_node *node =
		tmt_node_new(target->tree, is_file ? view->file_kind : &view->directory_kind);
	if (!node)
		return -ENOMEM;
	node->target = target;
	target->references++;
	if (is_file && !view->init(node)) {
		tmt_node_unref(node, 1);
		return -ENOMEM;
	}
	node->references = 0;
	node->inode = inode_for(view, target, is_file);
	node->atime = target->atime;
	node->mtime = tmt_times_committed(target);
	node->ctime = target->ctime;
	*out = *existing = node;
	return 0;
}

int tmt_per_tensor_look_up(struct tmt_node *directory, struct tmt_span name, struct tmt_node **out)
{
	bool is_file = false;
	struct tmt_node *target = tmt_span_is(name, "..") ?
					  tmt_node_parent(directory->target) :
					  tmt_per_tensor_target(directory, name, &is_file);
	return target ? tmt_per_tensor_node(view_of(directory), target, is_file, out) : -ENOENT;
}

/* A tensor's directory that holds other things too is shown both ways, so it takes two cookies. */
int tmt_per_tensor_next(struct tmt_node *directory, uint64_t *cookie,
			char name[static NAME_MAX + 1], struct tmt_node **out)
{
	const struct tmt_per_tensor_view *view = view_of(directory);
	*out = NULL;
	for (struct tmt_node *child;
	     (child = tmt_node_child_after(directory->target, (*cookie + 1) / 2 - 1));) {
		*cookie = tmt_max(*cookie + 1, 2 * child->cookie);
		bool is_file = *cookie % 2;
		if (is_file ? !shows_as_file(view, child) : !shows_as_directory(child))
			continue;
		if (is_file)
			file_name(view, child, name);
		else
			snprintf(name, NAME_MAX + 1, "%s", child->entry.name);
		return tmt_per_tensor_node(view, child, is_file, out);
	}
	return 0;
}

void tmt_per_tensor_describe(struct tmt_node *directory, struct tmt_entry *entry)
{
	const struct tmt_node *target = directory->target;
	struct stat *status = &entry->status;
	status->st_nlink = 1;
	status->st_mode = target->permissions.mode;
	if (!directory->kind->directory->create)
		status->st_mode &= 0555;
	status->st_uid = target->permissions.uid;
	status->st_gid = target->permissions.gid;
	status->st_atim = target->atime;
	status->st_mtim = target->mtime;
	status->st_ctim = target->ctime;
	entry->is_volatile = tmt_tree_is_writable(directory->tree);
}

void tmt_per_tensor_release(struct tmt_node *directory)
{
	if (!directory->target)
		return;
	struct tmt_node **slot = slot_of(view_of(directory), directory->target, false);
	if (*slot == directory)
		*slot = NULL;
}

void tmt_per_tensor_describe_file(const struct tmt_node *file, struct tmt_entry *entry)
{
	const struct tmt_node *target = file->target;
	struct stat *status = &entry->status;
	status->st_uid = target->permissions.uid;
	status->st_gid = target->permissions.gid;
	status->st_mode = DEFFILEMODE & (target->kind->file ? target->permissions.mode :
							      tmt_access_mode_of_parts(target));
	entry->is_volatile = tmt_tree_is_writable(file->tree);
}

bool tmt_per_tensor_build(const struct tmt_per_tensor_view *view, struct tmt_node *parent,
			  struct tmt_node *of)
{
	struct tmt_node *node = tmt_node_add(parent, &view->directory_kind, view->suffix + 1, true);
	if (!node)
		return false;
	node->target = of;
	of->references++;
	/* The kernel allows a directory one name, so .as/npy/DIR and DIR/.as/npy are two nodes. */
	if (of == of->tree->root)
		*slot_of(view, of, false) = node;
	return true;
}
