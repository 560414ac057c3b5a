#include "open/archive.h"

#include "format/archive/folder.h"
#include "open/folder.h"

static void release_inner(struct tmt_container *inner)
{
	tmt_model_unref(inner->model);
	tmt_source_unref(inner->source);
	tmt_source_unref(inner->folder);
	tmt_buffer_free(&inner->hidden_blobs);
}

int tmt_archive_open_model(struct tmt_container *container, struct tmt_error *err)
{
	struct tmt_source *directory = tmt_archive_folder_of(container->model);
	if (!directory)
		return 0;
	TMT_CLEANUP(release_inner)
	struct tmt_container inner = {
		.options = container->options,
		.runtime = container->runtime,
		.directory = directory->name,
		.source = tmt_source_ref(directory),
		.model = tmt_model_new(),
	};
	if (!inner.model)
		return tmt_fail_memory(err);
	inner.options.before_parsing = NULL;
	inner.options.folder = TMT_FOLDER_AS_ANY_MODEL;
	int rc = tmt_folder_open(&inner, directory->name, err);
	if (rc == -ENOMEDIUM)
		return tmt_fail_in(err, -ENOEXEC, "it is a %s archive", container->model->format);
	TMT_TRY(rc);
	/* Side files borrow the directory, and are as private as the archive. */
	TMT_TRY(tmt_model_hold_for_files(inner.model, directory, err));
	TMT_FOR_ITEMS(struct tmt_source *, file, &inner.model->file_sources)
		(*file)->audience = container->audience;
	TMT_SWAP(container->model, inner.model);
	return 0;
}
