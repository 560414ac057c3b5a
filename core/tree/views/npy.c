/* The names under .as/npy. */
#include "tree/views/npy.h"

#include "tree/views/npy_file.h"

#include <fcntl.h>
#include <stdio.h>

#define SUFFIX ".npy"
#define MARKED_LEN (sizeof("~01234567" SUFFIX) - 1)

static bool shows_as_directory(const struct tmt_node *node)
{
	return !node->file && node->cookie != 0 &&
	       (node->record.role != TMT_TENSOR ||
		node->child_count > node->record.tensor->part_count);
}

static bool shows_as_file(const struct tmt_node *node)
{
	return node->record.role == TMT_TENSOR ||
	       (node->record.role == TMT_UNSAVED && node->file_twin &&
		tmt_npy_file_is_dirty(node->file_twin));
}

/* A name that is too long for the suffix, or would then be a directory's, is cut and marked. */
static struct tmt_span file_name(const struct tmt_tree *tree, const struct tmt_node *node,
				 char out[static NAME_MAX + 1])
{
	size_t len = strlen(node->name);
	if (snprintf(out, NAME_MAX + 1, "%s" SUFFIX, node->name) <= NAME_MAX) {
		const struct tmt_node *rival = tmt_node_child(tree, node->parent, tmt_span_of(out));
		if (!rival || !shows_as_directory(rival))
			return tmt_span_of(out);
	}
	uint32_t hash = (uint32_t)tmt_hash(node->name, len, 0);
	for (len = tmt_min(len, NAME_MAX - MARKED_LEN); (node->name[len] & 0xc0) == 0x80;)
		len--;
	snprintf(out + len, MARKED_LEN + 1, "~%08" PRIx32 SUFFIX, hash);
	return tmt_span_of(out);
}

/* The node that `name` shows, or NULL. */
static struct tmt_node *find_shown(const struct tmt_tree *tree, const struct tmt_node *twin,
				   struct tmt_span name, bool *is_file)
{
	struct tmt_node *node = tmt_node_child(tree, twin->shown, name);
	*is_file = !node || !shows_as_directory(node);
	if (!*is_file)
		return node;
	if (!tmt_span_ends(name, SUFFIX))
		return NULL;
	node = tmt_node_child(tree, twin->shown,
			      (struct tmt_span){ name.bytes, name.len - strlen(SUFFIX) });
	if (node && shows_as_file(node))
		return node;
	char marked[NAME_MAX + 1];
	if (name.len > MARKED_LEN && name.bytes[name.len - MARKED_LEN] == '~')
		TMT_FOR_CHILDREN(child, twin->shown)
			if (shows_as_file(child) &&
			    tmt_span_equal(file_name(tree, child, marked), name))
				return child;
	return NULL;
}

/* The same for as long as the tensor stays as it is, however often the twin is made. */
static uint64_t inode_of_twin(const struct tmt_node *shown, bool is_file)
{
	uint64_t version = is_file ? shown->version % (1U << 22) : 0;
	return (uint64_t)1 << 62 | version << 40 | shown->inode << 1 | is_file;
}

struct tmt_node *tmt_npy_twin(struct tmt_tree *tree, struct tmt_node *shown, bool is_file)
{
	if (shown == tree->root)
		return tmt_node_child(tree, tree->views_directory, TMT_SPAN("npy"));
	struct tmt_node **place = is_file ? &shown->file_twin : &shown->directory_twin;
	if (*place && (!is_file || tmt_npy_file_is_current(*place)))
		return *place;
	struct tmt_node *twin =
		tmt_node_new(tree, TMT_AREA_NPY, is_file ? &tmt_npy_file_ops : NULL);
	if (!twin)
		return NULL;
	twin->shown = shown;
	shown->references++;
	if (is_file && !tmt_npy_file_init(twin)) {
		tmt_node_unref(tree, twin, 1);
		return NULL;
	}
	twin->references = 0;
	twin->inode = inode_of_twin(shown, is_file);
	twin->atime = shown->atime;
	/* A new dtype or shape changes the .npy file, but only the ctime of the tensor's own. */
	twin->mtime = twin->ctime = shown->ctime;
	return *place = twin;
}

int tmt_npy_look_up(struct tmt_tree *tree, struct tmt_node *directory, struct tmt_span name,
		    struct tmt_node **out)
{
	bool is_file = false;
	struct tmt_node *shown = tmt_span_is(name, "..") ?
					 directory->shown->parent :
					 find_shown(tree, directory, name, &is_file);
	if (!shown)
		return -ENOENT;
	*out = tmt_npy_twin(tree, shown, is_file);
	return *out ? 0 : -ENOMEM;
}

/* A tensor's directory that holds other things too is shown both ways, so it takes two cookies. */
int tmt_npy_list(struct tmt_tree *tree, struct tmt_node *directory, uint64_t cookie, bool reference,
		 tmt_tree_lister *accept, void *context)
{
	for (struct tmt_node *child;
	     (child = tmt_node_child_after(directory->shown, (cookie + 1) / 2 - 1));) {
		cookie = tmt_max(cookie + 1, 2 * child->cookie);
		bool is_file = cookie % 2;
		if (is_file ? !shows_as_file(child) : !shows_as_directory(child))
			continue;
		char name[NAME_MAX + 1];
		struct tmt_entry entry;
		struct tmt_node *twin = tmt_npy_twin(tree, child, is_file);
		if (!twin)
			return -ENOMEM;
		tmt_node_describe(tree, twin, &entry);
		bool is_taken =
			accept(context, is_file ? file_name(tree, child, name).bytes : child->name,
			       &entry, cookie);
		twin->references++;
		tmt_node_unref(tree, twin, !(is_taken && reference));
		if (!is_taken)
			break;
	}
	return 0;
}

/* A place among the tensors, with a name of its own. */
struct real_place {
	struct tmt_place place;
	char name[NAME_MAX + 1];
	bool exists;
	bool is_file;
	bool has_parts;
};

/* For a name that shows nothing, `is_file` says what is to be made there. */
static int translate(struct tmt_tree *tree, struct tmt_place place, bool is_file,
		     struct real_place *out, struct tmt_error *err)
{
	struct tmt_span name = tmt_span_of(place.name);
	TMT_TRY(tmt_tree_check_writable(tree, err));
	if (name.len > NAME_MAX)
		return -ENAMETOOLONG;
	TMT_LOCKED(&tree->lock);
	const struct tmt_node *shown = find_shown(tree, place.directory, name, &out->is_file);
	if (shown) {
		name = tmt_span_of(shown->name);
	} else if ((out->is_file = is_file)) {
		if (!tmt_span_ends(name, SUFFIX) || tmt_span_is(name, SUFFIX) ||
		    tmt_span_is(name, "." SUFFIX) || tmt_span_is(name, ".." SUFFIX))
			return tmt_fail(err, EINVAL,
					"'%s' is not a tensor's name with " SUFFIX " behind it",
					TMT_SHOW(name));
		name.len -= strlen(SUFFIX);
	}
	snprintf(out->name, sizeof(out->name), "%.*s", (int)name.len, name.bytes);
	out->place = (struct tmt_place){ place.directory->shown, out->name };
	out->exists = shown;
	out->has_parts = shown && out->is_file && !shown->file;
	return 0;
}

/* Swaps an entry of a new node for one of its twin. */
static int enter_twin(struct tmt_tree *tree, struct tmt_entry *entry, struct tmt_error *err)
{
	TMT_LOCKED(&tree->lock);
	struct tmt_node *shown = entry->node, *twin = tmt_npy_twin(tree, shown, shown->file);
	tmt_node_unref(tree, shown, 1);
	if (!twin)
		return tmt_fail_memory(err);
	twin->references++;
	tmt_node_describe(tree, twin, entry);
	return 0;
}

int tmt_npy_create(struct tmt_tree *tree, struct tmt_place place, struct tmt_identity identity,
		   int flags, struct tmt_entry *out, struct tmt_handle **handle,
		   struct tmt_error *err)
{
	struct real_place real;
	struct tmt_handle *first;
	TMT_TRY(translate(tree, place, true, &real, err));
	TMT_TRY(tmt_tree_create(tree, real.place.directory, real.name, identity, O_WRONLY | O_TRUNC,
				out, &first, err));
	int rc = enter_twin(tree, out, err);
	if (rc == 0 && (rc = tmt_handle_open(tree, out->node, flags, true, handle, err)) < 0)
		tmt_tree_forget(tree, out->node, 1);
	if (rc < 0) {
		tmt_handle_abandon(first);
		return rc;
	}
	tmt_handle_free(first);
	tmt_tree_stat(tree, out->node, out);
	tmt_tree_tell_of_name(tree, real.place);
	return 0;
}

int tmt_npy_mkdir(struct tmt_tree *tree, struct tmt_place place, struct tmt_identity identity,
		  struct tmt_entry *out, struct tmt_error *err)
{
	struct real_place real;
	TMT_TRY(translate(tree, place, false, &real, err));
	TMT_TRY(tmt_tree_mkdir(tree, real.place.directory, real.name, identity, out, err));
	tmt_tree_tell_of_name(tree, real.place);
	return enter_twin(tree, out, err);
}

int tmt_npy_remove(struct tmt_tree *tree, struct tmt_place place, bool is_directory,
		   struct tmt_error *err)
{
	struct real_place real;
	TMT_TRY(translate(tree, place, false, &real, err));
	if (!real.exists)
		return -ENOENT;
	if (real.is_file == is_directory)
		return is_directory ? -ENOTDIR : -EISDIR;
	TMT_TRY(real.has_parts ?
			tmt_tree_remove_with_parts(tree, real.place, err) :
			tmt_tree_remove(tree, real.place.directory, real.name, is_directory, err));
	tmt_tree_tell_of_name(tree, real.place);
	return 0;
}

int tmt_npy_rename(struct tmt_tree *tree, struct tmt_place from, struct tmt_place to,
		   unsigned flags, struct tmt_error *err)
{
	struct real_place old, new;
	if (from.directory->area != to.directory->area)
		return -EXDEV;
	TMT_TRY(translate(tree, from, false, &old, err));
	if (!old.exists)
		return -ENOENT;
	TMT_TRY(translate(tree, to, old.is_file, &new, err));
	TMT_TRY(tmt_tree_rename(tree, old.place, new.place, flags, err));
	tmt_tree_tell_of_name(tree, old.place);
	tmt_tree_tell_of_name(tree, new.place);
	return 0;
}
