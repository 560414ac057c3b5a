#include "open/state_container.h"

#include "open/load.h"
#include "open/overlay.h"
#include "open/transforms.h"
#include "overlay/state_base.h"

/* A container of the same source, still without a model. NULL without memory. */
static struct tmt_container *new_like(const struct tmt_container *of)
{
	struct tmt_container *container = calloc(1, sizeof(*container));
	if (!container)
		return NULL;
	*container = (struct tmt_container){
		.options = of->options,
		.parent = of->parent,
		.file = of->file,
		.runtime = of->runtime,
		.source = tmt_source_ref(of->source),
		.folder = of->folder ? tmt_source_ref(of->folder) : NULL,
		.mtime = of->mtime,
		.audience = of->audience,
	};
	container->options.access = TMT_READ_ONLY;
	container->options.overlay = NULL;
	container->options.shared_runtime = of->runtime;
	container->options.may_lack_subdir = true;
	return container;
}

/* Opens the state of a zTensor file as it is stored. Free `*out` even after a failure. */
static int open_stored(const struct tmt_container *of, const struct tmt_state *state, uint64_t size,
		       struct tmt_container **out, struct tmt_error *err)
{
	if (!(*out = new_like(of)))
		return tmt_fail_memory(err);
	(*out)->present = tmt_model_ref(of->model);
	(*out)->mtime = tmt_time_to_timespec(state->time);
	TMT_TRY(tmt_state_read(of->model->zt, state, size, &(*out)->model, err));
	return tmt_zt_shards_resolve(*out, err);
}

/* The model of an overlay's base, as it was before it was merged. Merging changes the parts. */
static int copy_base(const struct tmt_container *of, struct tmt_model **out, struct tmt_error *err)
{
	const struct tmt_overlay *overlay = &of->overlay->changes;
	struct tmt_model *model = *out = tmt_model_derive(of->model);
	if (!model)
		return tmt_fail_memory(err);
	model->attributes = overlay->base_attributes;
	model->prefix = model->file_prefix = TMT_NO_SPAN;
	model->zt = of->model->zt;
	TMT_FOR_ITEMS(struct tmt_source *, source, &of->model->sources)
		TMT_TRY(tmt_model_hold(model, *source, err));
	TMT_FOR_ITEMS(struct tmt_tensor, original, &overlay->base) {
		struct tmt_tensor tensor = *original;
		tensor.parts = tmt_arena_dup(&model->arena, tensor.parts,
					     tensor.part_count * sizeof(*tensor.parts));
		if (!tensor.parts)
			return tmt_fail_memory(err);
		TMT_FOR_PARTS(part, &tensor)
			part->origin = NULL;
		tmt_buffer_add(&model->tensors, &tensor, sizeof(tensor));
	}
	return tmt_buffer_check(&model->tensors, err);
}

static void add_found_base(const struct tmt_container *of, struct tmt_buffer *out)
{
	if (!of->store) {
		tmt_fingerprint_encode(&of->overlay->changes.fingerprint, out);
		return;
	}
	TMT_STORE_LOCKED(of->store);
	tmt_fingerprint_encode(&of->overlay->changes.fingerprint, out);
}

/* The base has been recognized once, which may have meant reading all of it. */
static int update_base(const struct tmt_container *of, struct tmt_model *state,
		       struct tmt_error *err)
{
	TMT_BUFFER(found);
	add_found_base(of, &found);
	TMT_TRY(tmt_buffer_check(&found, err));
	struct tmt_span base = tmt_buffer_span(&found);
	if (!of->options.rebase)
		TMT_TRY(tmt_overlay_update_state_base(
			state, tmt_overlay_recorded_base(of->overlay->file->model), base, err));
	return tmt_overlay_update_state_base(state, base, base, err);
}

/* Free `*out` even after a failure. */
static int open_merged(const struct tmt_container *of, const struct tmt_state *state, uint64_t size,
		       struct tmt_container **out, struct tmt_error *err)
{
	struct tmt_container *container = *out = new_like(of);
	if (!container || !(container->overlay = calloc(1, sizeof(*container->overlay))))
		return tmt_fail_memory(err);
	struct tmt_open_overlay *overlay = container->overlay;
	overlay->base = container;
	container->present = tmt_model_ref(of->model);
	TMT_TRY(open_stored(of->overlay->file, state, size, &overlay->file, err));
	TMT_TRY(update_base(of, overlay->file->model, err));
	TMT_TRY(copy_base(of, &container->model, err));
	int rc = tmt_overlay_merge(&overlay->changes, container->runtime, container->model,
				   overlay->file->model, err);
	return rc < 0 ? tmt_fail_in(err, rc, "state '%s'", TMT_SHOW(state->name)) : 0;
}

int tmt_state_container_open(const struct tmt_container *of, const struct tmt_state *state,
			     uint64_t size, struct tmt_container **out, struct tmt_error *err)
{
	struct tmt_container *container = NULL;
	int rc = (of->overlay ? open_merged : open_stored)(of, state, size, &container, err);
	if (rc == 0)
		rc = tmt_transforms_apply(container, err);
	if (rc < 0)
		tmt_state_container_free(container);
	else
		*out = container;
	return rc;
}

void tmt_state_container_free(struct tmt_container *container)
{
	if (!container)
		return;
	tmt_transforms_free(container);
	if (container->overlay) {
		tmt_overlay_free(&container->overlay->changes);
		tmt_container_unload(container->overlay->file);
		free(container->overlay);
	}
	tmt_container_unload(container);
}
