#include "open/mappings.h"

#include "catalog/as_dtype.h"
#include "format/gguf_types.h"
#include "store/blob_list.h"

static int merge_overlay(struct tmt_container *container, struct tmt_overlay *overlay,
			 struct tmt_error *err)
{
	struct tmt_catalog *catalog = container->catalog;
	if (tmt_cbor_get(catalog->attributes, TMT_OVERLAY_KEY).bytes)
		return tmt_fail(
			err, EINVAL,
			"its base would be an overlay too; name the model itself as the source");
	TMT_TRY(tmt_delta_merge(&overlay->delta, container->runtime, catalog,
				overlay->file->catalog, err));
	container->store = TMT_TAKE(overlay->file->store);
	return container->store ? tmt_store_cover(container->store, &overlay->delta, err) : 0;
}

static int lay_over(struct tmt_container *container, struct tmt_error *err)
{
	const char *path = container->options.overlay;
	struct tmt_options options = tmt_options_default();
	options.access = container->options.access;
	options.create = options.access != TMT_READ_ONLY;
	if (!(container->overlay = calloc(1, sizeof(*container->overlay))))
		return tmt_fail_memory(err);
	int rc = tmt_container_open(path, &options, &container->overlay->file, err);
	/* A torn overlay has been explained, and says nothing about the base. */
	if (rc < 0)
		return tmt_fail_in(err, rc == -EUCLEAN ? -EBADMSG : rc, "overlay");
	rc = merge_overlay(container, container->overlay, err);
	return rc < 0 ? tmt_fail_in(err, rc, "overlay: %s", path) : 0;
}

static int restrict_to_subdir(struct tmt_container *container, struct tmt_error *err)
{
	struct tmt_catalog *catalog = container->catalog;
	const struct tmt_options *options = &container->options;
	TMT_BUFFER(hidden);
	TMT_TRY(tmt_catalog_restrict(catalog, options->subdir, options->tree, &hidden, err));
	for (size_t i = 0; i < TMT_ITEM_COUNT(&hidden, struct tmt_tensor); i++)
		tmt_blob_list_add(&container->hidden_blobs,
				  &TMT_ITEMS(&hidden, struct tmt_tensor)[i]);
	if (catalog->prefix.bytes && tmt_catalog_count(catalog) == 0 && !container->store)
		return tmt_fail(err, ENOENT, "it has no directory '%s'%s",
				TMT_SHOW(tmt_span_of(options->subdir)),
				options->tree ? "" : " (dots make directories only with -o tree)");
	return tmt_buffer_check(&container->hidden_blobs, err);
}

static int serve_as_dtype(struct tmt_container *container, struct tmt_error *err)
{
	for (size_t i = 0; i < tmt_catalog_count(container->catalog); i++)
		tmt_blob_list_add(&container->hidden_blobs, tmt_catalog_at(container->catalog, i));
	TMT_TRY(tmt_buffer_check(&container->hidden_blobs, err));
	return tmt_catalog_as_dtype(container->catalog, container->options.dtype,
				    container->options.verify, container->source->name, err);
}

int tmt_mappings_apply(struct tmt_container *container, struct tmt_error *err)
{
	if (container->store || container->options.overlay)
		TMT_TRY(tmt_gguf_pin_types(container->catalog, err));
	if (container->options.overlay)
		TMT_TRY(lay_over(container, err));
	if (container->options.subdir)
		TMT_TRY(restrict_to_subdir(container, err));
	return container->options.dtype ? serve_as_dtype(container, err) : 0;
}

void tmt_mappings_free(struct tmt_container *container)
{
	tmt_buffer_free(&container->hidden_blobs);
	if (!container->overlay)
		return;
	tmt_delta_free(&container->overlay->delta);
	tmt_container_free(container->overlay->file);
	free(container->overlay);
}
