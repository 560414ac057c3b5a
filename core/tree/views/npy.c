/* .as/npy, which has a .npy file for each tensor. A change to its names is one to the tensors'. */
#include "tree/handle.h"
#include "tree/revise.h"
#include "tree/views/npy_file.h"
#include "tree/views/per_tensor.h"
#include "tree/views/views.h"

#include <fcntl.h>
#include <stdio.h>

#define SUFFIX ".npy"

static const struct tmt_per_tensor_view view;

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
	const struct tmt_node *target = tmt_per_tensor_target(place.directory, name, &out->is_file);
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
	int rc = tmt_per_tensor_node(&view, target, target->kind->file, out);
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

static bool is_being_created(const struct tmt_node *target)
{
	const struct tmt_node *file = tmt_as_tensor_node(target)->npy_file;
	return file && tmt_npy_file_is_dirty(file);
}

static const struct tmt_directory_ops operations = {
	.look_up = tmt_per_tensor_look_up,
	.next = tmt_per_tensor_next,
	.create = create_file,
	.mkdir = make_directory,
	.remove = remove_entry,
	.rename = rename_entry,
};

static const struct tmt_per_tensor_view view = {
	.directory_kind = { TMT_PER_TENSOR_DIRECTORY, .directory = &operations },
	.file_kind = &tmt_npy_file_kind,
	.suffix = SUFFIX,
	.number = 0,
	.file_at = offsetof(struct tmt_tensor_node, npy_file),
	.directory_at = offsetof(struct tmt_tensor_node, npy_directory),
	.init = tmt_npy_file_init,
	.is_current = tmt_npy_file_is_current,
	.is_being_created = is_being_created,
};

bool tmt_npy_build(struct tmt_node *parent, struct tmt_node *of)
{
	return tmt_per_tensor_build(&view, parent, of);
}
