#include "open/commit.h"

#include "open/transforms.h"
#include "store/blob_list.h"

int tmt_container_commit(struct tmt_container *container, const struct tmt_transaction *transaction,
			 struct tmt_error *err)
{
	struct tmt_span served = transaction->attributes.map;
	TMT_BUFFER(stored);
	if (served.bytes)
		tmt_transforms_add_stored_attributes(&stored, container, served);
	TMT_TRY(tmt_buffer_check(&stored, err));
	struct tmt_span attributes = tmt_buffer_span(&stored);
	return tmt_store_apply(
		container->store, TMT_ITEMS(&transaction->changes, struct tmt_change),
		tmt_transaction_count(transaction), served.bytes ? &attributes : NULL, err);
}

bool tmt_container_has(const struct tmt_container *container, struct tmt_span key)
{
	return tmt_store_has(container->store, key);
}

bool tmt_container_dead_bytes(const struct tmt_container *container, const struct tmt_model *model,
			      uint64_t *out)
{
	const struct tmt_zt_file *zt =
		(container->overlay ? container->overlay->file : container)->model->zt;
	*out = 0;
	if (!zt || !zt->version)
		return true;
	TMT_BUFFER(blobs);
	tmt_buffer_add_span(&blobs, tmt_buffer_span(&container->hidden_blobs));
	for (size_t i = 0; i < tmt_model_count(model); i++)
		tmt_blob_list_add(&blobs, tmt_model_at(model, i));
	tmt_blob_list_merge(&blobs);
	uint64_t end =
		container->store ? tmt_store_data_end(container->store) : zt->manifest_offset;
	*out = tmt_blob_list_dead_bytes(&blobs, end,
					tmt_blob_list_alignment(&blobs, zt->version->alignment));
	return !blobs.failed;
}

void tmt_container_start_background(struct tmt_container *container)
{
	tmt_store_start_background(container->store);
}

int tmt_container_finish(struct tmt_container *container, struct tmt_error *err)
{
	return tmt_store_finish(container->store, err);
}

void tmt_container_close_store(struct tmt_container *container)
{
	tmt_store_free(TMT_TAKE(container->store));
}
