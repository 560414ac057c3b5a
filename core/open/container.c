#include "open/container.h"

#include "base/path.h"
#include "format/archive/folder.h"
#include "open/adapter_files.h"
#include "open/archive.h"
#include "open/checkpoint.h"
#include "open/folder.h"
#include "open/load.h"
#include "open/ollama.h"
#include "open/transforms.h"
#include "source/file.h"
#include "source/fileset.h"
#include "source/url.h"

static int transform(struct tmt_container *container, const char *path, struct tmt_error *err)
{
	if (container->parent) {
		const char *below = tmt_path_below(container->parent->directory, path);
		container->file = tmt_arena_copy(&container->model->arena, tmt_span_of(below));
		if (!container->file.bytes)
			return tmt_fail_memory(err);
	}
	if (container->files)
		TMT_TRY(tmt_folder_take_side_files(container, err));
	TMT_TRY(tmt_transforms_apply(container, err));
	if (container->options.follow)
		tmt_warn_of_new_problems(container->model, container->source->name);
	else
		tmt_warn_of_problems(container->model, container->source->name);
	return 0;
}

/* subdir needs one container, which a checkpoint that lists its tensors is. */
static int settle_subdir(struct tmt_container *container, struct tmt_error *err)
{
	tmt_marks marks;
	TMT_TRY(tmt_marks_of_folder(container, container->directory, &marks, err));
	container->options.folder = TMT_FOLDER_AS_MODEL;
	return marks ? 0 :
		       tmt_fail(
			       err, EINVAL,
			       "subdir needs a tensor file, or -o model; for a folder in it, name the directory itself instead");
}

/* Turns what was loaded into what the options ask for. */
static int finish_opening(struct tmt_container *container, const char *path, struct tmt_error *err)
{
	TMT_BUFFER(name);
	int rc = 0;
	if (container->directory && container->options.folder == TMT_FOLDER_AS_FILES &&
	    container->options.transform.subdir)
		rc = settle_subdir(container, err);
	if (rc == 0 && container->directory && container->options.folder != TMT_FOLDER_AS_FILES)
		rc = tmt_folder_open(container, container->parent ? path : container->directory,
				     err);
	else if (!container->directory)
		rc = tmt_archive_open_model(container, err);
	if (rc == 0 && !container->directory)
		rc = transform(container, path, err);
	return rc < 0 ? tmt_fail_in(err, rc, "%s", tmt_url_add_public(&name, path)) : 0;
}

/* This comes before the source, since a process that is confined cannot connect to a server. */
static int open_side_files(const struct tmt_options *options, struct tmt_container **out,
			   struct tmt_error *err)
{
	struct tmt_options own = tmt_options_default();
	own.cache_size = 0;
	own.cache_dir = options->cache_dir;
	own.cache_dir_size = options->cache_dir_size;
	own.outside_links = options->outside_links;
	own.needs_directory = true;
	int rc = tmt_container_load(options->files, &own, NULL, out, err);
	return rc < 0 ? tmt_fail_in(err, rc, "files") : 0;
}

int tmt_container_open(const char *path, const struct tmt_options *options,
		       struct tmt_container **out, struct tmt_error *err)
{
	TMT_AUTOADAPTERS struct tmt_adapter_files *adapters = NULL;
	TMT_AUTOCONTAINER struct tmt_container *files = NULL;
	TMT_AUTOCONTAINER struct tmt_container *container = NULL;
	struct tmt_options own = *options;
	if (options->files)
		TMT_TRY(open_side_files(options, &files, err));
	if (files && files->remote)
		own.other_remote = files->remote;
	TMT_TRY(tmt_adapter_files_open(&own, &adapters, err));
	TMT_TRY(tmt_is_ollama_url(path) ? tmt_ollama_load(path, &own, &container, err) :
					  tmt_container_load(path, &own, NULL, &container, err));
	container->files = TMT_TAKE(files);
	container->adapters = TMT_TAKE(adapters);
	if (options->weights && !container->directory && !tmt_archive_folder_of(container->model))
		return tmt_fail(err, EINVAL, "%s: option 'weights' needs a folder as the source",
				container->source->name);
	TMT_TRY(finish_opening(container, path, err));
	*out = TMT_TAKE(container);
	return 0;
}

int tmt_container_open_within(const struct tmt_container *directory, const char *path,
			      struct tmt_container **out, struct tmt_error *err)
{
	TMT_AUTOCONTAINER struct tmt_container *container = NULL;
	TMT_TRY(tmt_container_load_within(directory, path, &container, err));
	TMT_TRY(finish_opening(container, path, err));
	*out = TMT_TAKE(container);
	return 0;
}

int tmt_container_open_folder_within(const struct tmt_container *directory, const char *path,
				     struct tmt_container **out, struct tmt_error *err)
{
	TMT_AUTOCONTAINER struct tmt_container *container = tmt_container_of_directory(directory);
	if (!container)
		return tmt_fail_memory(err);
	container->options.folder = TMT_FOLDER_AS_MODEL;
	TMT_TRY(finish_opening(container, path, err));
	*out = TMT_TAKE(container);
	return 0;
}

bool tmt_container_is_outdated(const struct tmt_container *container)
{
	bool is_outdated = false;
	TMT_FOR_ITEMS(struct tmt_source *, source, &container->model->sources)
		is_outdated =
			is_outdated || (tmt_fileset_of(*source) ?
						tmt_fileset_is_outdated(tmt_fileset_of(*source)) :
						tmt_file_is_outdated((*source)->outer ?: *source));
	TMT_FOR_ITEMS(struct tmt_source *, source, &container->model->file_sources)
		is_outdated =
			is_outdated || ((*source)->stamp &&
					tmt_path_is_outdated((*source)->name, (*source)->stamp));
	return is_outdated || tmt_file_is_outdated(container->source);
}

void tmt_container_set_idle(const struct tmt_container *container, bool is_idle)
{
	tmt_source_set_idle(container->source, is_idle);
	TMT_FOR_ITEMS(struct tmt_source *, source, &container->model->sources)
		tmt_source_set_idle(*source, is_idle);
	TMT_FOR_ITEMS(struct tmt_source *, source, &container->model->file_sources)
		tmt_source_set_idle(*source, is_idle);
}

void tmt_container_free(struct tmt_container *container)
{
	if (!container)
		return;
	struct tmt_container *files = container->files;
	TMT_AUTOADAPTERS struct tmt_adapter_files *adapters = container->adapters;
	tmt_adapter_files_stop(adapters);
	tmt_remote_stop(files ? files->remote : NULL);
	tmt_transforms_free(container);
	tmt_container_unload(container);
	tmt_container_unload(files);
}
