#include "open/mappings.h"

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

int tmt_mappings_apply(struct tmt_container *container, struct tmt_error *err)
{
	return container->options.subdir ? restrict_to_subdir(container, err) : 0;
}

void tmt_mappings_free(struct tmt_container *container)
{
	tmt_buffer_free(&container->hidden_blobs);
}
