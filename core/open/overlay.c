#include "open/overlay.h"

#include "open/load.h"
#include "store/new_file.h"

static int open_file(struct tmt_container *container, struct tmt_error *err)
{
	const char *path = container->options.overlay;
	struct tmt_options options = tmt_options_default();
	options.access = container->options.access;
	options.state = container->options.state;
	options.verify = container->options.verify;
	options.noverify = container->options.noverify;
	if (options.access != TMT_READ_ONLY) {
		struct tmt_audience audience = container->audience;
		TMT_FOR_ITEMS(struct tmt_source *, file, &container->model->file_sources)
			audience = tmt_audience_common(audience, (*file)->audience);
		int rc = tmt_create_container(path, &tmt_zt2, audience, err);
		if (rc < 0)
			return tmt_fail_in(err, rc, "%s", path);
	}
	struct tmt_open_overlay *overlay = container->overlay;
	TMT_TRY(tmt_container_load(path, &options, NULL, &overlay->file, err));
	tmt_warn_of_problems(overlay->file->model, overlay->file->source->name);
	return 0;
}

static int merge(struct tmt_container *container, struct tmt_open_overlay *overlay,
		 struct tmt_error *err)
{
	overlay->changes.fingerprint.is_writable = overlay->file->store;
	overlay->changes.fingerprint.rebases = container->options.rebase;
	TMT_TRY(tmt_overlay_merge(&overlay->changes, container->runtime, container->model,
				  overlay->file->model, err));
	tmt_container_add_overlay_file(container, overlay->file->source);
	container->store = overlay->file->store;
	return container->store ? tmt_overlay_attach(&overlay->changes, container->store, err) : 0;
}

static int apply(const struct tmt_transform_input *input, void *state, struct tmt_error *err)
{
	struct tmt_container *container = input->container;
	const char *path = container->options.overlay;
	if (!path)
		return 0;
	if (tmt_cbor_get(container->model->attributes, TMT_OVERLAY_KEY).bytes)
		return tmt_fail(err, EINVAL,
				"overlay: %s: its base would be an overlay too; name the model "
				"itself as the source",
				path);
	container->overlay = state;
	container->overlay->base = container;
	int rc = open_file(container, err);
	if (rc < 0)
		return tmt_fail_in(err, rc, "overlay");
	rc = merge(container, container->overlay, err);
	return rc < 0 ? tmt_fail_in(err, rc, "overlay: %s", path) : 0;
}

static void free_state(void *state)
{
	struct tmt_open_overlay *overlay = state;
	if (overlay->base)
		overlay->base->store = NULL;
	tmt_overlay_stop_hashing(&overlay->changes, 0);
	tmt_overlay_free(&overlay->changes);
	tmt_container_unload(overlay->file);
}

const struct tmt_transform tmt_transform_overlay = {
	.state_size = sizeof(struct tmt_open_overlay),
	.apply = apply,
	.free = free_state,
};
