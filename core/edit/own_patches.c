#include "edit/own_patches.h"

#include "edit/draft.h"
#include "model/expression/patched.h"
#include "model/part_stream.h"
#include "model/verify.h"
#include "open/states.h"
#include "overlay/overlay.h"
#include "store/blob_list.h"

struct applier {
	struct tmt_editor editor;
	struct tmt_overlay overlay; /* without its base */
	struct tmt_buffer shown;    /* tmt_blob: those of tensors without patches */
	struct tmt_buffer drafts;   /* sealed_draft */
	struct tmt_transaction transaction;
};

struct sealed_draft {
	struct tmt_draft *draft;
	struct tmt_part part;
};

static void applier_free(struct applier *applier)
{
	tmt_transaction_free(&applier->transaction);
	TMT_FOR_ITEMS(struct sealed_draft, sealed, &applier->drafts)
		tmt_draft_free(sealed->draft);
	tmt_buffer_free(&applier->drafts);
	tmt_buffer_free(&applier->shown);
	tmt_overlay_free(&applier->overlay);
}

static void add_shown(struct tmt_buffer *shown, const struct tmt_model *state)
{
	TMT_FOR_TENSORS(object, state)
		if (!tmt_overlay_object_is_partial(object))
			tmt_blob_list_add(shown, object);
	tmt_blob_list_merge(shown);
}

static int list_shown(const struct tmt_container *container, struct tmt_buffer *shown,
		      struct tmt_error *err)
{
	TMT_HISTORY(history);
	TMT_TRY(tmt_states_list(container, &history, err));
	add_shown(shown, container->model);
	TMT_FOR_STATES(state, &history) {
		TMT_AUTOMODEL struct tmt_model *model = NULL;
		if (tmt_state_is_automatic(state->name))
			continue;
		int rc = tmt_state_read(container->model->zt, state, history.size, &model, err);
		if (rc < 0)
			return tmt_fail_in(err, rc, "state '%s'", TMT_SHOW(state->name));
		add_shown(shown, model);
	}
	return tmt_buffer_check(shown, err);
}

static bool hides_bytes(const struct applier *applier, const struct tmt_part *part)
{
	if (!tmt_part_is_patched(part) || part->fault.bytes)
		return false;
	const struct tmt_part *original = tmt_part_unpatch(part, NULL);
	TMT_FOR_ITEMS(const struct tmt_blob, blob, &applier->shown)
		if (blob->offset == original->offset && blob->length >= original->stored_size)
			return false;
	return true;
}

/* Replaces a patched part by a new blob, which is compressed if its original is. */
static int store_whole(struct applier *applier, struct tmt_part *part, struct tmt_error *err)
{
	struct tmt_editor *editor = &applier->editor;
	const struct tmt_encoding *encoding = tmt_part_unpatch(part, NULL)->encoding;
	editor->compress = encoding != &tmt_encoding_raw;
	editor->planes = encoding == &tmt_encoding_planes;
	TMT_AUTOSTREAM struct tmt_stream *stream = NULL;
	TMT_TRY(tmt_verify_part(editor->runtime, part, err));
	TMT_TRY(tmt_part_open(editor->runtime, part, &stream, err));
	struct sealed_draft *sealed = tmt_buffer_extend(&applier->drafts, sizeof(*sealed));
	if (!sealed)
		return tmt_fail_memory(err);
	sealed->draft = NULL;
	TMT_TRY(tmt_draft_from(editor, part, stream, part->size, 0, 0, &sealed->draft, err));
	TMT_TRY(tmt_draft_seal(sealed->draft, TMT_SEAL_FINAL, &sealed->part, err));
	sealed->part.name = part->name;
	sealed->part.dtype = part->dtype;
	sealed->part.foreign_type = part->foreign_type;
	*part = sealed->part;
	return 0;
}

static int add_change(struct applier *applier, const struct tmt_tensor *tensor,
		      struct tmt_error *err)
{
	size_t drafts = applier->drafts.len;
	struct tmt_tensor *whole = tmt_tensor_copy(tensor);
	int rc = whole ? 0 : tmt_fail_memory(err);
	for (size_t i = 0; rc == 0 && i < whole->part_count; i++)
		if (hides_bytes(applier, &whole->parts[i]))
			rc = store_whole(applier, &whole->parts[i], err);
	if (rc == 0 && applier->drafts.len > drafts)
		rc = tmt_transaction_add(&applier->transaction,
					 (struct tmt_change){ tensor, whole }, err);
	tmt_tensor_unref(whole);
	return rc < 0 ? tmt_fail_in(err, rc, "tensor '%s'", TMT_SHOW(tensor->key)) : 0;
}

static int apply_all(struct tmt_container *container, const struct tmt_model *patched,
		     bool *has_changed, struct tmt_error *err)
{
	TMT_CLEANUP(applier_free)
	struct applier applier = {
		.editor = { .store = container->store,
			    .runtime = container->runtime,
			    .compress_level = container->options.compress_level,
			    .late_compression = PTHREAD_MUTEX_INITIALIZER },
		.overlay.status = container->model->zt->status,
	};
	TMT_TRY(list_shown(container, &applier.shown, err));
	int rc = 0;
	for (size_t i = 0; rc == 0 && i < tmt_model_count(patched); i++)
		rc = add_change(&applier, tmt_model_at(patched, i), err);
	*has_changed = applier.drafts.len > 0;
	if (rc < 0 || !*has_changed)
		return rc;
	TMT_TRY(tmt_overlay_attach(&applier.overlay, container->store, err));
	TMT_TRY(tmt_overlay_commit(&applier.overlay, &applier.transaction, err));
	TMT_FOR_ITEMS(struct sealed_draft, sealed, &applier.drafts)
		tmt_draft_committed(sealed->draft, &sealed->part);
	return 0;
}

int tmt_apply_own_patches(struct tmt_container *container, bool *has_changed, struct tmt_error *err)
{
	*has_changed = false;
	/* Damage must not get a new digest. */
	if (container->runtime->ignores_checksums)
		return 0;
	TMT_AUTOMODEL struct tmt_model *patched = tmt_model_new();
	if (!patched)
		return tmt_fail_memory(err);
	TMT_TRY(tmt_overlay_add_own_patched(patched, container->model, err));
	if (tmt_model_count(patched) == 0)
		return 0;
	int rc = apply_all(container, patched, has_changed, err);
	if (!*has_changed)
		return rc;
	/* After a failure this cuts off the room that was made. */
	struct tmt_error ignored;
	int finished = tmt_store_finish(container->store, rc < 0 ? &ignored : err);
	return rc ?: finished;
}
