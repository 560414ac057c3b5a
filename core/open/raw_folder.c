#include "open/raw_folder.h"

#include "base/path.h"
#include "format/format_hint.h"
#include "format/raw.h"
#include "format/reader.h"
#include "model/name.h"
#include "model/side_file.h"
#include "open/checkpoint.h"
#include "open/component.h"
#include "open/directory.h"
#include "open/load.h"
#include "open/mounted.h"
#include "source/deferred.h"

#include <fcntl.h>
#include <sys/xattr.h>

#define NPY ".npy"

static bool has_xattr(const char *path, const char *name)
{
	return getxattr(path, name, NULL, 0) >= 0;
}

static bool is_npy(const struct tmt_directory_entry *file)
{
	return file->kind == TMT_ENTRY_CONTAINER && tmt_span_ends(tmt_span_of(file->name), NPY);
}

struct census {
	const struct tmt_container *root;
	size_t raw, npy;
	size_t stored; /* tensors of bytes that are tensor files themselves */
};

/* Stops the search at the first checkpoint or other tensor file. */
static int count_file(void *context, const struct tmt_directory_entry *entry, struct tmt_error *err)
{
	struct census *census = context;
	if (entry->kind == TMT_ENTRY_DIRECTORY)
		return 0;
	if (has_xattr(entry->path, "user.tensor.dtype"))
		++*(entry->kind == TMT_ENTRY_CONTAINER ? &census->stored : &census->raw);
	else if (is_npy(entry))
		census->npy++;
	else if (entry->kind == TMT_ENTRY_CONTAINER || tmt_marks_of_name(entry->name))
		return -ECANCELED;
	return 0;
}

static int count_folder(struct census *census, const char *path, struct tmt_error *err);

static int count_subfolder(void *census, const struct tmt_directory_entry *entry,
			   struct tmt_error *err)
{
	return entry->kind == TMT_ENTRY_DIRECTORY ? count_folder(census, entry->path, err) : 0;
}

/* Files come first, since in most folders one of them settles it. */
static int count_folder(struct census *census, const char *path, struct tmt_error *err)
{
	tmt_marks marks;
	TMT_TRY(tmt_marks_of_folder(census->root, path, &marks, err));
	if (marks || tmt_is_mounted_model(census->root, path))
		return -ECANCELED;
	TMT_TRY(tmt_directory_read(census->root, path, count_file, census, err));
	return tmt_source_list(census->root->source, path, count_subfolder, census, err);
}

bool tmt_is_raw_folder(const struct tmt_container *root, const char *path, bool or_npy)
{
	struct census census = { .root = root };
	struct tmt_error ignored;
	if (root->source->is_remote || count_folder(&census, path, &ignored) < 0)
		return false;
	return census.raw > 0 || (or_npy && census.npy > 1 && census.stored == 0);
}

struct walk {
	struct tmt_container *container;
	const struct tmt_container *root;
	const char *top;
	/* tmt_part, if the directory that is being listed is a tensor; else NULL. */
	struct tmt_buffer *parts;
};

static struct tmt_span relative_path(const struct walk *walk, const char *path)
{
	return tmt_span_of(tmt_path_below(walk->top, path));
}

/* Whether a mount shows a tensor of this name at this path. */
static bool leads_to(struct tmt_span name, struct tmt_span path, bool split_dots)
{
	TMT_BUFFER(whole);
	struct tmt_name_cursor cursor = { name, split_dots, 0 };
	for (struct tmt_span component; tmt_name_next(&cursor, &component);) {
		tmt_buffer_add_string(&whole, whole.len > 0 ? "/" : "");
		tmt_name_add_escaped(&whole, component);
	}
	return tmt_span_equal(tmt_buffer_span(&whole), path);
}

/* user.tensor.name has what a path cannot hold, but it goes stale when the file is renamed. A tilde
 * marks a path that had to be changed; see NAMES in tensormount(5). */
static struct tmt_span name_of(const struct tmt_raw_description *description, struct tmt_span path)
{
	struct tmt_span name = description->name;
	bool is_current = name.bytes && (path.len == 0 || tmt_span_has(path, '~') ||
					 leads_to(name, path, false) || leads_to(name, path, true));
	return is_current ? name : path;
}

static int describe(const struct walk *walk, const char *path, struct tmt_raw_description *out,
		    struct tmt_error *err)
{
	TMT_AUTOCLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	int rc = fd < 0 ? tmt_fail_errno(err, "cannot open") :
			  tmt_raw_describe(fd, &walk->container->model->arena, out, err);
	return rc < 0 ? tmt_fail_in(err, rc, "%s", path) : 0;
}

static int add_tensor(const struct walk *walk, const char *path,
		      const struct tmt_raw_description *description, const struct tmt_buffer *parts,
		      struct tmt_error *err)
{
	struct tmt_model *model = walk->container->model;
	struct tmt_span name = name_of(description, relative_path(walk, path));
	struct tmt_tensor tensor = { 0 };
	TMT_TRY(tmt_buffer_check(parts, err));
	if (parts->len == 0)
		return tmt_model_skip_damaged(model, name, "its directory has no parts", err);
	TMT_TRY(tmt_model_make_parts(model, &tensor, TMT_ITEM_COUNT(parts, struct tmt_part), err));
	memcpy(tensor.parts, parts->bytes, parts->len);
	return tmt_format_skip(
		model, name,
		tmt_raw_add(model, name, description, tensor.parts, tensor.part_count, err), err);
}

static int add_raw_file(const struct walk *walk, const struct tmt_directory_entry *file,
			const struct tmt_raw_description *description, struct tmt_error *err)
{
	struct tmt_part part;
	TMT_TRY(tmt_component_add_file(walk->container, walk->root, file, &part, err));
	/* A part, unlike a tensor that shares its directory, has no layout. */
	if (!walk->parts || description->type.layout.bytes) {
		TMT_BUFFER(one);
		tmt_buffer_add(&one, &part, sizeof(part));
		return add_tensor(walk, file->path, description, &one, err);
	}
	part.name = tmt_arena_copy(&walk->container->model->arena, tmt_span_of(file->name));
	part.dtype = description->type.dtype;
	part.foreign_type = description->type.foreign_type;
	tmt_buffer_add(walk->parts, &part, sizeof(part));
	return part.name.bytes ? 0 : tmt_fail_memory(err);
}

static int add_npy_file(const struct walk *walk, const struct tmt_directory_entry *file,
			struct tmt_error *err)
{
	struct tmt_model *model = walk->container->model;
	TMT_AUTOUNLOAD struct tmt_container *own = NULL;
	struct tmt_span name = relative_path(walk, file->path);
	name.len -= strlen(NPY);
	if (!(name = tmt_arena_copy(&model->arena, name)).bytes)
		return tmt_fail_memory(err);
	TMT_TRY(tmt_container_load_within(walk->root, file->path, &own, err));
	tmt_container_add_file(walk->container, own->source);
	TMT_FOR_SKIPPED(entry, own->model)
		entry->name = name;
	TMT_TRY(tmt_model_absorb(model, own->model, err));
	TMT_FOR_TENSORS(tensor, own->model) {
		tensor->key = name;
		TMT_TRY(tmt_model_add(model, tensor, err));
	}
	return 0;
}

/* Anything but text may be a tensor that has lost its xattrs. */
static int add_other_file(const struct walk *walk, const struct tmt_directory_entry *file,
			  struct tmt_error *err)
{
	struct tmt_model *model = walk->container->model;
	struct tmt_span path = relative_path(walk, file->path);
	char head[TMT_PROBE_BYTES];
	size_t len = tmt_min(file->size, sizeof(head));
	TMT_AUTOSOURCE struct tmt_source *source =
		tmt_deferred_source_new(walk->root->source, file);
	TMT_TRY(source ? tmt_source_read(source, head, len, 0, err) : tmt_fail_memory(err));
	if (len == 0 || !tmt_looks_like_text((struct tmt_span){ head, len }) ||
	    tmt_side_file_check_path(path, err) < 0)
		return tmt_model_skip(model, path,
				      "it has no user.tensor.dtype, and is no .npy file", err);
	const struct tmt_options *options = &walk->container->options;
	return options->files || options->no_side_files ?
		       0 :
		       tmt_side_file_add(model, path, source, err);
}

static int add_directory(const struct walk *parent, const char *path, struct tmt_error *err);

static int add_entry(void *context, const struct tmt_directory_entry *entry, struct tmt_error *err)
{
	const struct walk *walk = context;
	struct tmt_raw_description description = { 0 };
	if (entry->kind == TMT_ENTRY_DIRECTORY)
		return add_directory(walk, entry->path, err);
	TMT_TRY(describe(walk, entry->path, &description, err));
	if (description.type.dtype)
		return add_raw_file(walk, entry, &description, err);
	return is_npy(entry) ? add_npy_file(walk, entry, err) : add_other_file(walk, entry, err);
}

static int add_directory(const struct walk *parent, const char *path, struct tmt_error *err)
{
	struct tmt_raw_description description = { 0 };
	TMT_BUFFER(parts);
	struct walk walk = *parent;
	TMT_TRY(describe(&walk, path, &description, err));
	walk.parts = description.type.layout.bytes && !description.type.dtype ? &parts : NULL;
	TMT_TRY(tmt_directory_read(walk.root, path, add_entry, &walk, err));
	return walk.parts ? add_tensor(&walk, path, &description, &parts, err) : 0;
}

int tmt_raw_folder_read(struct tmt_container *container, const struct tmt_container *root,
			const char *path, struct tmt_error *err)
{
	container->model->format = tmt_format_raw.name;
	return add_directory(&(struct walk){ container, root, path, NULL }, path, err);
}
