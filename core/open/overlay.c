#include "open/overlay.h"

#include "open/transforms.h"
#include "overlay/overlay.h"
#include "store/new_file.h"

static int open_file(struct tmt_container *container, struct tmt_error *err)
{
	const char *path = container->options.overlay;
	struct tmt_options options = tmt_options_default();
	options.access = container->options.access;
	options.verify = container->options.verify;
	options.noverify = container->options.noverify;
	if (options.access != TMT_READ_ONLY) {
		int rc = tmt_create_container(path, &tmt_zt2, container->audience, err);
		if (rc < 0)
			return tmt_fail_in(err, rc, "%s", path);
	}
	return tmt_container_open(path, &options, &container->overlay->file, err);
}

static int merge(struct tmt_container *container, struct tmt_open_overlay *overlay,
		 struct tmt_error *err)
{
	overlay->delta.fingerprint.is_writable = overlay->file->store;
	overlay->delta.fingerprint.rebases = container->options.rebase;
	TMT_TRY(tmt_overlay_merge(&overlay->delta, container->runtime, container->model,
				  overlay->file->model, err));
	container->store = TMT_TAKE(overlay->file->store);
	return container->store ? tmt_overlay_attach(&overlay->delta, container->store, err) : 0;
}

int tmt_overlay_apply(struct tmt_container *container, struct tmt_error *err)
{
	const char *path = container->options.overlay;
	if (tmt_cbor_get(container->model->attributes, TMT_OVERLAY_KEY).bytes)
		return tmt_fail(err, EINVAL,
				"overlay: %s: its base would be an overlay too; name the model "
				"itself as the source",
				path);
	if (!(container->overlay = calloc(1, sizeof(*container->overlay))))
		return tmt_fail_memory(err);
	int rc = open_file(container, err);
	/* A torn overlay has been explained, and says nothing about the base. */
	if (rc < 0)
		return tmt_fail_in(err, rc == -EUCLEAN ? -EBADMSG : rc, "overlay");
	rc = merge(container, container->overlay, err);
	return rc < 0 ? tmt_fail_in(err, rc, "overlay: %s", path) : 0;
}
