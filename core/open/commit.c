#include "open/commit.h"

#include "base/log.h"
#include "open/overlay.h"
#include "open/transforms.h"
#include "store/blob_list.h"
#include "store/punch.h"

/* NULL unless the container is written through an overlay. */
static struct tmt_overlay *overlay_of(const struct tmt_container *container)
{
	return container->overlay && container->store ? &container->overlay->changes : NULL;
}

bool tmt_container_takes_attribute_patches(const struct tmt_container *container)
{
	/* It can map only all attributes at once to those that are stored. */
	return !container->options.transform.subdir;
}

int tmt_container_commit(struct tmt_container *container, const struct tmt_transaction *transaction,
			 struct tmt_error *err)
{
	struct tmt_transaction stored = { .changes = transaction->changes,
					  .only_part = transaction->only_part }; /* borrows them */
	TMT_BUFFER(attributes);
	if (transaction->attributes.is_patch) {
		stored.attributes = transaction->attributes;
	} else if (transaction->attributes.map.bytes) {
		tmt_transforms_add_stored_attributes(&attributes, container,
						     transaction->attributes.map);
		TMT_TRY(tmt_buffer_check(&attributes, err));
		stored.attributes.map = tmt_buffer_span(&attributes);
	}
	struct tmt_overlay *overlay = overlay_of(container);
	return overlay ? tmt_overlay_commit(overlay, &stored, err) :
			 tmt_store_commit(container->store, &stored, err);
}

bool tmt_container_has(const struct tmt_container *container, struct tmt_span key)
{
	struct tmt_overlay *overlay = overlay_of(container);
	return overlay ? tmt_overlay_has(overlay, key) : tmt_store_has(container->store, key);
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
	TMT_FOR_TENSORS(tensor, model)
		tmt_blob_list_add(&blobs, tensor);
	TMT_FOR_SIDE_FILES(file, model)
	tmt_blob_list_add(&blobs, file);
	tmt_blob_list_merge(&blobs);
	uint64_t end =
		container->store ? tmt_store_data_end(container->store) : zt->manifest_offset;
	*out = tmt_blob_list_dead_bytes(&blobs, end,
					tmt_blob_list_alignment(&blobs, zt->version->alignment));
	return !blobs.failed;
}

void tmt_container_start_background(struct tmt_container *container)
{
	if (container->store)
		tmt_store_take_over_records(container->store);
	if (overlay_of(container))
		tmt_overlay_start_hashing(overlay_of(container));
}

int tmt_container_finish(struct tmt_container *container, struct tmt_error *err)
{
	enum { HASH_WAIT_MS = 3000 };
	tmt_container_start_background(container);
	if (overlay_of(container) && !tmt_overlay_stop_hashing(overlay_of(container), HASH_WAIT_MS))
		tmt_log(TMT_WARNING,
			"%s: its base is not hashed yet, so moving that needs '-o rebase'; the next "
			"writable mount starts the hash again",
			tmt_store_source(container->store)->name);
	TMT_TRY(tmt_store_sync(container->store, err));
	tmt_store_punch_dropped(
		container->store,
		(container->overlay ? container->overlay->file : container)->model->zt);
	return tmt_store_finish(container->store, err);
}
