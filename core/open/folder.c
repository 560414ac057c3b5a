#include "open/folder.h"

#include "base/log.h"
#include "base/path.h"
#include "model/name.h"
#include "model/pipeline.h"
#include "model/side_file.h"
#include "open/component.h"
#include "open/load.h"
#include "open/mounted.h"
#include "open/raw_folder.h"
#include "open/weights.h"
#include "source/deferred.h"
#include "source/fileset.h"
#include "store/blob_list.h"

#include <linux/magic.h>
#include <sys/vfs.h>

enum { MAX_DEPTH_OF_FOLDERS = 32, MAX_NAMED = 8 };

struct scan {
	struct tmt_container *container;  /* gets the model */
	const struct tmt_container *root; /* the directory source */
	const char *top;		  /* the folder's path */
	bool takes_weights, takes_side_files, is_pipeline;
	struct tmt_span
		chosen_component; /* the one for which -o weights names the file, or absent */
	size_t entry_count;
	struct tmt_buffer components; /* tmt_span, as pipeline.h has them */
	struct tmt_buffer
		side_files; /* tmt_directory_entry, whose `name` is the path in the folder */
	struct tmt_buffer used, left_out; /* tmt_span: paths in the folder */
	struct tmt_arena arena;
};

static void scan_free(struct scan *scan)
{
	tmt_buffer_free(&scan->components);
	tmt_buffer_free(&scan->side_files);
	tmt_buffer_free(&scan->used);
	tmt_buffer_free(&scan->left_out);
	tmt_arena_free(&scan->arena);
}

/* The path within the folder, with a slash behind a directory. Absent without memory. */
static struct tmt_span relative_path(struct scan *scan, const char *path, bool is_directory)
{
	const char *below = tmt_path_below(scan->top, path);
	const char *text =
		tmt_arena_printf(&scan->arena, "%s%s", below, is_directory && *below ? "/" : "");
	scan->left_out.failed |= !text;
	return text ? tmt_span_of(text) : TMT_NO_SPAN;
}

static void note(struct scan *scan, struct tmt_buffer *list, const char *path, bool is_directory)
{
	struct tmt_span name = relative_path(scan, path, is_directory);
	tmt_buffer_add(list, &name, sizeof(name));
}

static int read_components(struct scan *scan, const struct tmt_directory_entry *list,
			   struct tmt_error *err)
{
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	TMT_BUFFER(text);
	TMT_TRY(tmt_source_open_entry(scan->root->source, list->path, &source, err));
	if (source->size > TMT_MAX_CONFIG_SIZE)
		return tmt_fail(err, EFBIG, "it is over the limit of 16 MiB");
	tmt_buffer_resize(&text, source->size);
	TMT_TRY(tmt_buffer_check(&text, err));
	if (text.len > 0)
		TMT_TRY(tmt_source_read(source, text.bytes, text.len, 0, err));
	return tmt_pipeline_add_components(&scan->components, tmt_buffer_span(&text),
					   &scan->container->model->arena, err);
}

/* The component whose path is `path`, or with `or_below` starts with it. NULL if there is none. */
static const struct tmt_span *find_component(const struct scan *scan, struct tmt_span path,
					     bool or_below)
{
	TMT_FOR_ITEMS(const struct tmt_span, component, &scan->components)
		if (component->len >= path.len && (or_below || component->len == path.len) &&
		    tmt_span_equal((struct tmt_span){ component->bytes, path.len }, path))
			return component;
	return NULL;
}

/* Gives the whole path of the file that -o weights names. It may be spelled from here, too. */
static int locate_chosen(struct scan *scan, struct tmt_buffer *out, struct tmt_error *err)
{
	const char *given = scan->container->options.weights;
	TMT_BUFFER(directory);
	TMT_AUTOFREE char *real = scan->root->source->is_remote || !strchr(given, '/') ?
					  NULL :
					  realpath(tmt_path_beside(&directory, given, "."), NULL);
	size_t len = strlen(scan->top);
	bool is_from_here =
		real && strncmp(real, scan->top, len) == 0 && (real[len] == '/' || !real[len]);
	if (*given == '/' && !is_from_here)
		return tmt_fail(err, EINVAL, "weights=%s does not lie in it", given);
	tmt_buffer_add_string(out, is_from_here ? real : scan->top);
	struct tmt_name_cursor cursor = {
		tmt_span_of(is_from_here ? tmt_path_file_name(given) : given), false, 0
	};
	for (struct tmt_span name; tmt_name_next(&cursor, &name);) {
		if (tmt_span_is(name, ".."))
			return tmt_fail(err, EINVAL, "weights=%s does not lie in it", given);
		if (!tmt_span_is(name, "."))
			tmt_buffer_printf(out, "/%.*s", (int)name.len, name.bytes);
	}
	return tmt_buffer_check(out, err);
}

static int add_weights(struct scan *scan, struct tmt_container *weights, struct tmt_span component,
		       struct tmt_error *err)
{
	struct tmt_fileset *files = tmt_fileset_of(weights->source);
	if (files) {
		const char *text =
			tmt_arena_printf(&scan->arena, "%sthe %s checkpoint",
					 relative_path(scan, files->source.name, true).bytes ?: "",
					 weights->model->format);
		scan->used.failed |= !text;
		tmt_buffer_add(&scan->used, &(struct tmt_span){ text, text ? strlen(text) : 0 },
			       sizeof(struct tmt_span));
	} else {
		note(scan, &scan->used, weights->source->name, false);
	}
	return tmt_component_add(scan->container, weights, component, err);
}

/* A file outside the components of a pipeline is a model of its own. */
static int add_chosen_weights(struct scan *scan, struct tmt_error *err)
{
	TMT_BUFFER(path);
	TMT_AUTOUNLOAD struct tmt_container *weights = NULL;
	TMT_TRY(locate_chosen(scan, &path, err));
	char *slash = strrchr(tmt_buffer_string(&path), '/');
	tmt_marks format = tmt_marks_listing(tmt_marks_of_name(slash + 1), false);
	*slash = '\0';
	TMT_TRY(tmt_checkpoint_load(scan->root, path.bytes, slash + 1, &format, &weights, err));
	*slash = '/';
	if (!weights)
		TMT_TRY(tmt_container_load_within(scan->root, path.bytes, &weights, err));
	*slash = '\0';
	const struct tmt_span *component =
		find_component(scan, relative_path(scan, path.bytes, true), false);
	scan->chosen_component = component ? *component : TMT_SPAN("");
	if (!component)
		scan->components.len = 0;
	return add_weights(scan, weights, scan->chosen_component, err);
}

static int add_own_weights(struct scan *scan, const struct tmt_folder_listing *folder,
			   tmt_marks *format, struct tmt_error *err)
{
	const struct tmt_span *component =
		find_component(scan, relative_path(scan, folder->path, true), false);
	if (!scan->takes_weights || !component ||
	    (scan->chosen_component.bytes && tmt_span_equal(*component, scan->chosen_component)))
		return 0;
	TMT_AUTOUNLOAD struct tmt_container *weights = NULL;
	int rc = tmt_weights_load(scan->root, folder, format, &weights, err);
	if (rc == -ENOMEDIUM && component->len > 0)
		return tmt_fail_in(err, rc, "%s", TMT_SHOW(*component));
	return rc == 0 && weights ? add_weights(scan, weights, *component, err) : rc;
}

/* The model holds a source for each folder, whose stamp tells when entries have come or gone. */
static int list_folder(struct scan *scan, const char *path, struct tmt_folder_listing *out,
		       struct tmt_error *err)
{
	TMT_TRY(tmt_folder_list(scan->root, path, out, err));
	scan->entry_count += TMT_ITEM_COUNT(&out->entries, struct tmt_directory_entry);
	if (scan->entry_count > TMT_MAX_SIDE_FILES)
		return tmt_fail(
			err, EFBIG,
			"it has more than 100,000 files; name the model's own file instead");
	TMT_AUTOSOURCE struct tmt_source *source = tmt_source_of_folder(scan->root->source, path);
	if (!source)
		return tmt_fail_memory(err);
	source->stamp = out->stamp;
	return tmt_model_hold_for_files(scan->container->model, source, err);
}

static void add_side_file(struct scan *scan, const struct tmt_directory_entry *found)
{
	struct tmt_directory_entry entry = *found;
	entry.name = relative_path(scan, found->path, false).bytes;
	entry.path = tmt_arena_printf(&scan->arena, "%s", found->path);
	scan->side_files.failed |= !entry.name || !entry.path;
	tmt_buffer_add(&scan->side_files, &entry, sizeof(entry));
}

/* A mount of this very model may lie inside its folder. */
static bool is_fuse_mount_point(const struct tmt_folder_listing *parent,
				const struct tmt_directory_entry *entry)
{
	struct stat above;
	struct statfs filesystem;
	return entry->status.is_known && stat(parent->path, &above) == 0 &&
	       above.st_dev != entry->status.device && statfs(entry->path, &filesystem) == 0 &&
	       filesystem.f_type == FUSE_SUPER_MAGIC;
}

/* Adds the side files below a subfolder that is no component. Returns 1 instead, as soon as it
 * turns out that the subfolder has to be left out. */
static int scan_subfolder(struct scan *scan, const struct tmt_folder_listing *parent,
			  const struct tmt_directory_entry *subfolder, unsigned depth,
			  struct tmt_error *err)
{
	if (is_fuse_mount_point(parent, subfolder) || depth > MAX_DEPTH_OF_FOLDERS)
		return 1;
	TMT_FOLDER_LISTING(folder);
	int rc = list_folder(scan, subfolder->path, &folder, err);
	/* A trainer may have just deleted it, and a mirror of the hub may lack it. */
	if (rc < 0)
		return rc == -EACCES || rc == -ENOENT ? 1 : rc;
	if (tmt_marks_listing(folder.marks, true))
		return 1;
	TMT_FOR_ENTRIES(entry, &folder)
	if (entry->kind == TMT_ENTRY_CONTAINER || entry->kind == TMT_ENTRY_UNUSABLE)
		return 1;
	TMT_FOR_ENTRIES(entry, &folder)
	{
		if (entry->kind == TMT_ENTRY_PLAIN)
			add_side_file(scan, entry);
		else if ((rc = scan_subfolder(scan, &folder, entry, depth + 1, err)))
			return rc;
	}
	return 0;
}

/* Goes through the top folder, a component, or a folder on the way to one. */
static int scan_folder(struct scan *scan, const struct tmt_folder_listing *folder,
		       struct tmt_error *err)
{
	tmt_marks format = 0;
	TMT_TRY(add_own_weights(scan, folder, &format, err));
	/* A mirror is asked about any directory, so it does not search one that has no weights. */
	if (scan->container->parent && scan->used.len == 0 && !scan->is_pipeline)
		return tmt_fail(err, ENOMEDIUM, "it holds no model of its own");
	TMT_FOR_ENTRIES(entry, folder)
	{
		bool is_directory = entry->kind == TMT_ENTRY_DIRECTORY;
		size_t side_files = scan->side_files.len;
		if (tmt_model_uses_file(scan->container->model, entry->path) ||
		    tmt_marks_own(format, entry->name))
			continue;
		if (entry->kind == TMT_ENTRY_PLAIN) {
			add_side_file(scan, entry);
		} else if (!is_directory) {
			note(scan, &scan->left_out, entry->path, false);
		} else if (find_component(scan, relative_path(scan, entry->path, true), true)) {
			TMT_FOLDER_LISTING(component);
			TMT_TRY(list_folder(scan, entry->path, &component, err));
			TMT_TRY(scan_folder(scan, &component, err));
		} else if (scan->takes_side_files || scan->used.len == 0) {
			int rc = scan_subfolder(scan, folder, entry, 1, err);
			TMT_TRY(rc);
			if (rc > 0) {
				scan->side_files.len = side_files;
				note(scan, &scan->left_out, entry->path, true);
			}
		}
	}
	return 0;
}

static int scan_all(struct scan *scan, struct tmt_error *err)
{
	TMT_FOLDER_LISTING(top);
	TMT_TRY(list_folder(scan, scan->top, &top, err));
	for (const char *const *name = tmt_pipeline_lists; *name; name++) {
		const struct tmt_directory_entry *list = tmt_folder_entry(&top, *name);
		int rc = list ? read_components(scan, list, err) : 0;
		if (rc < 0)
			return tmt_fail_in(err, rc, "%s", *name);
	}
	if (scan->takes_weights && scan->container->options.weights)
		TMT_TRY(add_chosen_weights(scan, err));
	scan->is_pipeline = scan->components.len > 0;
	if (!scan->is_pipeline)
		tmt_buffer_add(&scan->components, &TMT_SPAN(""), sizeof(struct tmt_span));
	TMT_TRY(tmt_buffer_check(&scan->components, err));
	TMT_TRY(scan_folder(scan, &top, err));
	return scan->side_files.failed || scan->left_out.failed || scan->used.failed ?
		       tmt_fail_memory(err) :
		       0;
}

/* A zTensor file in the folder may have stored one of the same name, which then gives way. */
static int add_side_files(struct scan *scan, struct tmt_error *err)
{
	struct tmt_model *model = scan->container->model;
	TMT_BUFFER(stored);
	tmt_side_files_remove(model, &stored);
	TMT_TRY(tmt_buffer_check(&stored, err));
	TMT_FOR_ITEMS(struct tmt_tensor, file, &stored) {
		bool is_hidden = !scan->takes_weights;
		TMT_FOR_ITEMS(struct tmt_directory_entry, entry, &scan->side_files)
			is_hidden |=
				tmt_span_is(tmt_span_after(file->key, strlen(TMT_SIDE_FILE_PREFIX)),
					    entry->name);
		if (is_hidden)
			tmt_blob_list_add(&scan->container->hidden_blobs, file);
		else
			TMT_TRY(tmt_model_add(model, file, err));
	}
	TMT_FOR_ITEMS(struct tmt_directory_entry, entry, &scan->side_files) {
		if (tmt_side_file_check_path(tmt_span_of(entry->name), err) < 0) {
			tmt_log(TMT_WARNING, "%s is left out: %s", entry->path, err->text);
			continue;
		}
		TMT_AUTOSOURCE struct tmt_source *source =
			tmt_deferred_source_new(scan->root->source, entry);
		TMT_TRY(source ? tmt_side_file_add(model, tmt_span_of(entry->name), source, err) :
				 tmt_fail_memory(err));
	}
	return 0;
}

static int refuse_empty(const struct scan *scan, struct tmt_error *err)
{
	TMT_BUFFER(names);
	size_t count = 0;
	TMT_FOR_ITEMS(struct tmt_span, name, &scan->left_out)
		if (count++ < MAX_NAMED)
			tmt_buffer_printf(&names, "%s%s", names.len ? ", " : "", TMT_SHOW(*name));
	if (count > MAX_NAMED)
		tmt_buffer_printf(&names, " and %zu more", count - MAX_NAMED);
	if (count == 0)
		return tmt_fail(err, ENOMEDIUM, "it holds no model: there is no tensor file in it");
	return tmt_fail(
		err, ENOMEDIUM,
		"it holds no model of its own, only %s; name one of those, or choose a file with -o weights=FILE",
		tmt_buffer_string(&names));
}

/* The path of the only subfolder with tensors, or NULL. */
static const char *only_subfolder(struct scan *scan)
{
	struct tmt_span found = TMT_NO_SPAN;
	TMT_FOR_ITEMS(struct tmt_span, name, &scan->left_out) {
		if (!tmt_span_ends(*name, "/"))
			continue;
		if (found.bytes)
			return NULL;
		found = *name;
	}
	return found.bytes ? tmt_arena_printf(&scan->arena, "%s/%.*s", scan->top,
					      (int)found.len - 1, found.bytes) :
			     NULL;
}

static int take_over(struct scan *scan, struct tmt_error *err)
{
	if (scan->takes_side_files)
		TMT_TRY(add_side_files(scan, err));
	if (scan->left_out.len > 0) {
		tmt_log_names(TMT_NOTICE, scan->top, "the weights are", &scan->used);
		tmt_log_names(TMT_NOTICE, scan->top, "left out", &scan->left_out);
	}
	return tmt_component_finish(scan->container, scan->top, err);
}

/* Returns 1 if the folder has a file for each tensor, and has been read as that. */
static int read_tensor_files(struct scan *scan, struct tmt_error *err)
{
	struct tmt_container *container = scan->container;
	TMT_BUFFER(mirrored);
	tmt_buffer_printf(&mirrored, "%s/.model", scan->top);
	const char *const tops[] = { scan->top, tmt_buffer_string(&mirrored) };
	TMT_FOR_ARRAY(top, tops)
		if (tmt_is_mounted_model(scan->root, *top))
			return tmt_mounted_model_read(container, scan->root, *top, err) ?: 1;
	/* A mirror is asked about any directory, so it does not search them. */
	if (container->parent || !tmt_is_raw_folder(scan->root, scan->top, true))
		return 0;
	return tmt_raw_folder_read(container, scan->root, scan->top, err) ?: 1;
}

bool tmt_folder_has_tensors_as_files(const struct tmt_container *root)
{
	return tmt_is_mounted_model(root, root->directory) ||
	       tmt_is_raw_folder(root, root->directory, false);
}

int tmt_folder_open(struct tmt_container *container, const char *path, struct tmt_error *err)
{
	const struct tmt_options *options = &container->options;
	TMT_CLEANUP(scan_free)
	struct scan scan = {
		.container = container,
		.root = container->parent ?: container,
		.top = path,
		.takes_weights = true,
		.takes_side_files = !options->files && !options->no_side_files,
	};
	if (options->before_parsing)
		options->before_parsing(container);
	container->mtime = (struct timespec){ 0 };
	int is_read = options->weights ? 0 : read_tensor_files(&scan, err);
	container->has_tensors_as_files = is_read;
	if (is_read)
		return is_read < 0 ? is_read : tmt_component_finish(container, path, err);
	TMT_TRY(scan_all(&scan, err));
	if (scan.used.len > 0)
		return take_over(&scan, err);
	const char *subfolder =
		options->folder == TMT_FOLDER_AS_ANY_MODEL ? only_subfolder(&scan) : NULL;
	if (!subfolder)
		return refuse_empty(&scan, err);
	const char *name = tmt_path_file_name(subfolder);
	int rc = tmt_folder_open(container, subfolder, err);
	if (rc < 0)
		return tmt_fail_in(err, rc, "%s", name);
	tmt_log(TMT_NOTICE, "%s: its model is in %s; all else is left out", path, name);
	return 0;
}

int tmt_folder_take_side_files(struct tmt_container *container, struct tmt_error *err)
{
	TMT_CLEANUP(scan_free)
	struct scan scan = { .container = container,
			     .root = container->files,
			     .top = container->files->directory,
			     .takes_side_files = true };
	int rc = scan_all(&scan, err);
	if (rc == 0 && scan.side_files.len == 0)
		rc = tmt_fail(err, ENOENT, "there is no side file in it");
	return rc < 0 ? tmt_fail_in(err, rc, "files: %s", scan.top) : add_side_files(&scan, err);
}
