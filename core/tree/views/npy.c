/* .as/npy, which has a .npy file for each tensor, in the same directories. Its nodes are made on
 * demand for their targets, and live only while something refers to them. */
#include "tree/handle.h"
#include "tree/revise.h"
#include "tree/times.h"
#include "tree/views/npy_file.h"
#include "tree/views/views.h"

#include <fcntl.h>
#include <stdio.h>

#define SUFFIX ".npy"
#define HASHED_SUFFIX_LEN (sizeof("~01234567" SUFFIX) - 1)

static bool shows_as_directory(const struct tmt_node *node)
{
	return !node->kind->file && node->cookie != 0 &&
	       (tmt_record_of(node)->role != TMT_TENSOR ||
		tmt_node_child_count(node) > tmt_record_of(node)->tensor->part_count);
}

static bool shows_as_file(const struct tmt_node *node)
{
	return tmt_record_of(node)->role == TMT_TENSOR ||
	       (tmt_record_of(node)->role == TMT_UNSAVED && tmt_as_tensor_node(node)->npy_file &&
		tmt_npy_file_is_dirty(tmt_as_tensor_node(node)->npy_file));
}

/* A name too long for the suffix, or that would then be a directory's, is cut and gets a hash. */
static struct tmt_span file_name(const struct tmt_node *node, char out[static NAME_MAX + 1])
{
	size_t len = strlen(node->entry.name);
	if (snprintf(out, NAME_MAX + 1, "%s" SUFFIX, node->entry.name) <= NAME_MAX) {
		const struct tmt_node *rival =
			tmt_node_child(tmt_node_parent(node), tmt_span_of(out));
		if (!rival || !shows_as_directory(rival))
			return tmt_span_of(out);
	}
	uint32_t hash = (uint32_t)tmt_hash(node->entry.name, len, 0);
	for (len = tmt_min(len, NAME_MAX - HASHED_SUFFIX_LEN);
	     (node->entry.name[len] & 0xc0) == 0x80;)
		len--;
	snprintf(out + len, HASHED_SUFFIX_LEN + 1, "~%08" PRIx32 SUFFIX, hash);
	return tmt_span_of(out);
}

/* The node that `name` shows, or NULL. */
static struct tmt_node *find_target(const struct tmt_node *directory, struct tmt_span name,
				    bool *is_file)
{
	struct tmt_node *node = tmt_node_child(directory->target, name);
	*is_file = !node || !shows_as_directory(node);
	if (!*is_file)
		return node;
	if (!tmt_span_ends(name, SUFFIX))
		return NULL;
	node = tmt_node_child(directory->target,
			      (struct tmt_span){ name.bytes, name.len - strlen(SUFFIX) });
	if (node && node->kind->is_tensor_node && shows_as_file(node))
		return node;
	char hashed[NAME_MAX + 1];
	if (name.len > HASHED_SUFFIX_LEN && name.bytes[name.len - HASHED_SUFFIX_LEN] == '~')
		TMT_FOR_CHILDREN(child, directory->target)
			if (shows_as_file(child) && tmt_span_equal(file_name(child, hashed), name))
				return child;
	return NULL;
}

static const struct tmt_node_kind directory_kind;

/* The same for as long as the tensor stays as it is, however often the node is made. */
static uint64_t inode_for(const struct tmt_node *target, bool is_file)
{
	uint64_t version = is_file ? tmt_as_tensor_node(target)->version % (1U << 22) : 0;
	return (uint64_t)1 << 62 | version << 40 | target->inode << 1 | is_file;
}

/* The file or the directory that shows a tensor node. It may have no reference yet. */
static int node_for(struct tmt_node *target, bool is_file, struct tmt_node **out)
{
	struct tmt_tensor_node *owner = tmt_as_tensor_node(target);
	struct tmt_node **existing = is_file ? &owner->npy_file : &owner->npy_directory;
	if ((*out = *existing) && (!is_file || tmt_npy_file_is_current(*out)))
		return 0;
	struct tmt_node *node =
		tmt_node_new(target->tree, is_file ? &tmt_npy_file_kind : &directory_kind);
	if (!node)
		return -ENOMEM;
	node->target = target;
	target->references++;
	if (is_file && !tmt_npy_file_init(node)) {
		tmt_node_unref(node, 1);
		return -ENOMEM;
	}
	node->references = 0;
	node->inode = inode_for(target, is_file);
	node->atime = target->atime;
	node->mtime = tmt_times_committed(target);
	node->ctime = target->ctime;
	*out = *existing = node;
	return 0;
}

static int look_up(struct tmt_node *directory, struct tmt_span name, struct tmt_node **out)
{
	bool is_file = false;
	struct tmt_node *target = tmt_span_is(name, "..") ? tmt_node_parent(directory->target) :
							    find_target(directory, name, &is_file);
	return target ? node_for(target, is_file, out) : -ENOENT;
}

/* A tensor's directory that holds other things too is shown both ways, so it takes two cookies. */
static int next_entry(struct tmt_node *directory, uint64_t *cookie, char name[static NAME_MAX + 1],
		      struct tmt_node **out)
{
	*out = NULL;
	for (struct tmt_node *child;
	     (child = tmt_node_child_after(directory->target, (*cookie + 1) / 2 - 1));) {
		*cookie = tmt_max(*cookie + 1, 2 * child->cookie);
		bool is_file = *cookie % 2;
		if (is_file ? !shows_as_file(child) : !shows_as_directory(child))
			continue;
		if (is_file)
			file_name(child, name);
		else
			snprintf(name, NAME_MAX + 1, "%s", child->entry.name);
		return node_for(child, is_file, out);
	}
	return 0;
}

/* The place among the tensors that a name under .as/npy stands for. */
struct real_place {
	struct tmt_place place;
	char name[NAME_MAX + 1];
	bool exists;
	bool is_file;
	bool has_parts;
};

/* For a name that shows nothing, `is_file` says what is to be made there. */
static int translate(struct tmt_place place, bool is_file, struct real_place *out,
		     struct tmt_error *err)
{
	struct tmt_span name = tmt_span_of(place.name);
	if (name.len > NAME_MAX)
		return -ENAMETOOLONG;
	TMT_TREE_LOCKED(place.directory->tree);
	const struct tmt_node *target = find_target(place.directory, name, &out->is_file);
	if (target) {
		name = tmt_span_of(target->entry.name);
	} else if ((out->is_file = is_file)) {
		if (!tmt_span_ends(name, SUFFIX) || tmt_span_is(name, SUFFIX) ||
		    tmt_span_is(name, "." SUFFIX) || tmt_span_is(name, ".." SUFFIX))
			return tmt_fail(err, EINVAL,
					"'%s' is not a tensor's name with " SUFFIX " behind it",
					TMT_SHOW(name));
		name.len -= strlen(SUFFIX);
	}
	snprintf(out->name, sizeof(out->name), "%.*s", (int)name.len, name.bytes);
	out->place = (struct tmt_place){ place.directory->target, out->name };
	out->exists = target;
	out->has_parts = target && out->is_file && !target->kind->file;
	return 0;
}

/* Trades the reference to a new tensor node for one to the node that shows it. */
static int enter_view(struct tmt_node *target, struct tmt_node **out, struct tmt_error *err)
{
	TMT_TREE_LOCKED(target->tree);
	int rc = node_for(target, target->kind->file, out);
	tmt_node_unref(target, 1);
	if (rc < 0)
		return tmt_fail_memory(err);
	(*out)->references++;
	return 0;
}

static int create_file(struct tmt_place place, struct tmt_permissions permissions, int flags,
		       struct tmt_node **out, struct tmt_handle **handle, struct tmt_error *err)
{
	struct real_place real;
	struct tmt_entry made;
	struct tmt_handle *first;
	TMT_TRY(translate(place, true, &real, err));
	TMT_TRY(tmt_tree_create(real.place, permissions, O_WRONLY | O_TRUNC, &made, &first, err));
	int rc = enter_view(made.node, out, err);
	if (rc == 0 && (rc = tmt_handle_open(*out, flags, true, handle, err)) < 0)
		tmt_tree_forget(*out, 1);
	if (rc < 0) {
		tmt_handle_abandon(first);
		return rc;
	}
	tmt_handle_free(first);
	tmt_tree_notify(real.place.directory, real.name);
	return 0;
}

static int make_directory(struct tmt_place place, struct tmt_permissions permissions,
			  struct tmt_node **out, struct tmt_error *err)
{
	struct real_place real;
	struct tmt_entry made;
	TMT_TRY(translate(place, false, &real, err));
	TMT_TRY(tmt_tree_mkdir(real.place, permissions, &made, err));
	tmt_tree_notify(real.place.directory, real.name);
	return enter_view(made.node, out, err);
}

/* Removes a directory that is a tensor, with its parts, in one commit. */
static int remove_with_parts(struct tmt_place place, struct tmt_error *err)
{
	TMT_EDIT(edit, place.directory->tree);
	struct tmt_node *node = tmt_node_child(place.directory, tmt_span_of(place.name));
	if (!node || !node->kind->is_tensor_node || node->kind->file ||
	    tmt_record_of(node)->role != TMT_TENSOR)
		return -ENOENT;
	if (tmt_node_child_count(node) > tmt_record_of(node)->tensor->part_count)
		return tmt_fail(err, ENOTEMPTY,
				"the tensor's directory holds other files than its parts");
	TMT_FOR_SUBTREE(member, node)
		TMT_TRY(tmt_edit_remove(&edit, member, err));
	TMT_TRY(tmt_revise_directory(&edit, place.directory, err));
	return tmt_edit_commit(&edit, err);
}

static int remove_entry(struct tmt_place place, bool is_directory, struct tmt_error *err)
{
	struct real_place real;
	TMT_TRY(translate(place, false, &real, err));
	if (!real.exists)
		return -ENOENT;
	if (real.is_file == is_directory)
		return is_directory ? -ENOTDIR : -EISDIR;
	TMT_TRY(real.has_parts ? remove_with_parts(real.place, err) :
				 tmt_tree_remove(real.place, is_directory, err));
	tmt_tree_notify(real.place.directory, real.name);
	return 0;
}

static int rename_entry(struct tmt_place from, struct tmt_place to, unsigned flags,
			struct tmt_error *err)
{
	struct real_place old, new;
	TMT_TRY(translate(from, false, &old, err));
	if (!old.exists)
		return -ENOENT;
	TMT_TRY(translate(to, old.is_file, &new, err));
	TMT_TRY(tmt_tree_rename(old.place, new.place, flags, err));
	tmt_tree_notify(old.place.directory, old.name);
	tmt_tree_notify(new.place.directory, new.name);
	return 0;
}

static void describe_directory(struct tmt_node *node, struct tmt_entry *entry)
{
	const struct tmt_node *target = node->target;
	struct stat *status = &entry->status;
	status->st_nlink = 1;
	status->st_mode = target->permissions.mode;
	status->st_uid = target->permissions.uid;
	status->st_gid = target->permissions.gid;
	status->st_atim = target->atime;
	status->st_mtim = target->mtime;
	status->st_ctim = target->ctime;
	entry->is_volatile = tmt_tree_is_writable(node->tree);
}

static void release_directory(struct tmt_node *node)
{
	if (node->target && tmt_as_tensor_node(node->target)->npy_directory == node)
		tmt_as_tensor_node(node->target)->npy_directory = NULL;
}

static const struct tmt_directory_ops operations = {
	.look_up = look_up,
	.next = next_entry,
	.create = create_file,
	.mkdir = make_directory,
	.remove = remove_entry,
	.rename = rename_entry,
};

static const struct tmt_node_kind directory_kind = {
	.size = sizeof(struct tmt_node),
	.directory = &operations,
	.has_volatile_names = true,
	.describe = describe_directory,
	.release = release_directory,
};

bool tmt_npy_build(struct tmt_node *parent, struct tmt_node *of)
{
	struct tmt_node *node = tmt_node_add(parent, &directory_kind, "npy", true);
	if (!node)
		return false;
	node->target = of;
	of->references++;
	/* The kernel allows a directory one name, so .as/npy/DIR is another node than DIR/.as/npy.
	 */
	if (of == of->tree->root)
		tmt_as_tensor_node(of)->npy_directory = node;
	return true;
}
