#include "open/mappings.h"

#include "catalog/as_dtype.h"
#include "store/blob_list.h"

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
	for (size_t i = 0; container->catalog->zt && i < tmt_catalog_count(container->catalog); i++)
		tmt_blob_list_add(&container->hidden_blobs, tmt_catalog_at(container->catalog, i));
	TMT_TRY(tmt_buffer_check(&container->hidden_blobs, err));
	return tmt_catalog_as_dtype(container->catalog, container->options.dtype,
				    container->options.verify, container->source->name, err);
}

int tmt_mappings_apply(struct tmt_container *container, struct tmt_error *err)
{
	if (container->options.subdir)
		TMT_TRY(restrict_to_subdir(container, err));
	return container->options.dtype ? serve_as_dtype(container, err) : 0;
}

void tmt_mappings_free(struct tmt_container *container)
{
	tmt_buffer_free(&container->hidden_blobs);
}
