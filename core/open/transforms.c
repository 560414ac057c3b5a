#include "open/transforms.h"

#include "format/gguf/types.h"
#include "model/transform/as_dtype.h"
#include "model/transform/scheme.h"
#include "open/overlay.h"
#include "open/selection.h"
#include "open/subdir.h"
#include "store/blob_list.h"

struct tmt_transforms {
	struct tmt_subdir subdir;
	bool has_matched[]; /* for each glob of only= and except= */
};

/* Absent unless the container is a file of a directory source. */
static struct tmt_span path_in_directory(const struct tmt_container *container)
{
	struct tmt_span path = tmt_span_of(container->source->name);
	if (!container->parent || !tmt_span_starts(path, container->parent->directory))
		return TMT_NO_SPAN;
	path = tmt_span_after(path, strlen(container->parent->directory));
	return tmt_span_after(path, tmt_span_starts(path, "/"));
}

static int restrict_to_subdir(struct tmt_container *container, struct tmt_buffer *left_out,
			      struct tmt_error *err)
{
	struct tmt_model *model = container->model;
	const struct tmt_options *options = &container->options;
	TMT_TRY(tmt_subdir_apply(&container->transforms->subdir, model, options->subdir,
				 options->tree, left_out, err));
	if (!model->prefix.bytes || tmt_model_count(model) > 0 || container->store)
		return 0;
	const struct tmt_skipped *skipped = TMT_ITEMS(&model->skipped, struct tmt_skipped);
	for (size_t i = 0; i < TMT_ITEM_COUNT(&model->skipped, struct tmt_skipped); i++)
		if (skipped[i].kind != TMT_SKIP_OBJECT)
			return 0;
	return tmt_fail(err, ENOENT, "it has no directory '%s'%s%s",
			TMT_SHOW(tmt_span_of(options->subdir)),
			tmt_selection_glob_count(options) ? " after only and except" : "",
			options->tree ? "" : " (dots make directories only with -o tree)");
}

static int leave_out(struct tmt_container *container, struct tmt_buffer *left_out,
		     struct tmt_error *err)
{
	const struct tmt_options *options = &container->options;
	if (tmt_selection_glob_count(options) > 0)
		TMT_TRY(tmt_selection_apply(container->model, options, path_in_directory(container),
					    left_out, container->transforms->has_matched, err));
	if (options->subdir)
		TMT_TRY(restrict_to_subdir(container, left_out, err));
	for (size_t i = 0; i < TMT_ITEM_COUNT(left_out, struct tmt_tensor); i++)
		tmt_blob_list_add(&container->hidden_blobs,
				  &TMT_ITEMS(left_out, struct tmt_tensor)[i]);
	return tmt_buffer_check(&container->hidden_blobs, err);
}

static int serve_as_dtype(struct tmt_container *container, struct tmt_error *err)
{
	for (size_t i = 0; i < tmt_model_count(container->model); i++)
		tmt_blob_list_add(&container->hidden_blobs, tmt_model_at(container->model, i));
	TMT_TRY(tmt_buffer_check(&container->hidden_blobs, err));
	return tmt_model_apply_dtype(container->model, container->options.dtype,
				     container->options.verify, err);
}

int tmt_transforms_apply(struct tmt_container *container, struct tmt_error *err)
{
	TMT_BUFFER(left_out);
	size_t globs = tmt_selection_glob_count(&container->options);
	if (!(container->transforms =
		      calloc(1, sizeof(struct tmt_transforms) + globs * sizeof(bool))))
		return tmt_fail_memory(err);
	if (container->store || container->options.overlay)
		TMT_TRY(tmt_gguf_pin_types(container->model, err));
	if (container->options.overlay)
		TMT_TRY(tmt_overlay_apply(container, err));
	/* Before the selection, so that leaving out a scale does not hide that a weight needs it.
	 */
	TMT_TRY(tmt_schemes_find(container->model, container->source, err));
	TMT_TRY(leave_out(container, &left_out, err));
	return container->options.dtype ? serve_as_dtype(container, err) : 0;
}

int tmt_transforms_check_globs(const struct tmt_container *const *containers, size_t count,
			       struct tmt_error *err)
{
	if (count == 0 || containers[0]->directory)
		return 0;
	const struct tmt_container *first = containers[0];
	for (size_t glob = 0; glob < tmt_selection_glob_count(&first->options); glob++) {
		size_t i = 0;
		while (i < count && !containers[i]->transforms->has_matched[glob])
			i++;
		if (i == count)
			return tmt_fail_in(err,
					   tmt_selection_fail_unmatched(&first->options, glob, err),
					   "%s", (first->parent ?: first)->source->name);
	}
	return 0;
}

void tmt_transforms_add_stored_attributes(struct tmt_buffer *out,
					  const struct tmt_container *container,
					  struct tmt_span served)
{
	if (container->model->prefix.bytes)
		tmt_subdir_add_stored_attributes(out, &container->transforms->subdir,
						 container->model, served);
	else
		tmt_buffer_add_span(out, served);
}

void tmt_transforms_free(struct tmt_container *container)
{
	if (container->transforms)
		tmt_subdir_free(&container->transforms->subdir);
	free(container->transforms);
	tmt_buffer_free(&container->hidden_blobs);
	if (!container->overlay)
		return;
	tmt_overlay_free(&container->overlay->delta);
	tmt_container_free(container->overlay->file);
	free(container->overlay);
}
