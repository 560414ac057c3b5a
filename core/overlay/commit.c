/* Commits to an overlay, and the thread that hashes its base while the mount serves. */
#include "base/interrupt.h"
#include "base/log.h"
#include "base/workers.h"
#include "overlay/record.h"

static const struct tmt_transaction no_changes;

/* Also records the base if that is due. */
static int commit_locked(struct tmt_overlay *overlay, const struct tmt_transaction *transaction,
			 struct tmt_error *err)
{
	struct tmt_fingerprint *base = &overlay->fingerprint;
	TMT_TRY(tmt_store_begin(overlay->store, err));
	TMT_TRY(tmt_overlay_edit(overlay, transaction, err));
	if (base->due == TMT_RECORD_AT_EDIT && !tmt_manifest_differs(overlay->manifest))
		return 0;
	if (base->due != TMT_RECORD_NEVER)
		TMT_TRY(tmt_overlay_record_base(overlay, err));
	/* Grouping pays only if the manifest is large, and is allowed only if the model is. Entries
	 * alone do not show that, since a renamed tensor has two. */
	size_t entries = tmt_min(tmt_manifest_submap_count(overlay->manifest),
				 TMT_ITEM_COUNT(&overlay->base, struct tmt_tensor));
	TMT_TRY(tmt_store_commit_edits(overlay->store, transaction,
				       tmt_max(tmt_manifest_count(overlay->manifest), entries),
				       err));
	base->due = TMT_RECORD_NEVER;
	return 0;
}

static bool is_cancelled(void *overlay)
{
	return ((struct tmt_overlay *)overlay)->hashing_is_cancelled;
}

static void *hash_base(void *context)
{
	struct tmt_overlay *overlay = context;
	struct tmt_fingerprint *base = &overlay->fingerprint;
	struct tmt_hash_text hash;
	struct tmt_error err;
	tmt_interrupt_watch(is_cancelled, overlay);
	if (tmt_base_hash_content(base->runtime, base->tensors, &overlay->hashing_is_cancelled,
				  &hash, &err) < 0) {
		if (!overlay->hashing_is_cancelled)
			tmt_log(TMT_WARNING, "cannot hash the overlay's base: %s", err.text);
		return NULL;
	}
	TMT_STORE_LOCKED(overlay->store);
	base->content = hash;
	base->due = TMT_RECORD_NOW;
	if (commit_locked(overlay, &no_changes, &err) < 0)
		tmt_log(TMT_WARNING, "%s: cannot record the hash of its base: %s",
			tmt_store_source(overlay->store)->name, err.text);
	return NULL;
}

/* An overlay of version 1 stays as it is until it is edited, so its base is not hashed before. */
static void start_hashing_locked(struct tmt_overlay *overlay)
{
	if (overlay->is_hashing || overlay->fingerprint.due == TMT_RECORD_AT_EDIT ||
	    !tmt_fingerprint_needs_hashing(&overlay->fingerprint))
		return;
	int rc = tmt_thread_start(&overlay->hasher, hash_base, overlay);
	overlay->is_hashing = rc == 0;
	if (rc < 0)
		tmt_log(TMT_WARNING, "cannot hash the overlay's base: %s", strerror(-rc));
}

void tmt_overlay_start_hashing(struct tmt_overlay *overlay)
{
	TMT_STORE_LOCKED(overlay->store);
	start_hashing_locked(overlay);
}

bool tmt_overlay_stop_hashing(struct tmt_overlay *overlay, unsigned wait_ms)
{
	enum { POLL_MS = 2 };
	for (uint64_t end = tmt_now_ms() + wait_ms; overlay->is_hashing; tmt_sleep_ms(POLL_MS)) {
		overlay->is_hashing = pthread_tryjoin_np(overlay->hasher, NULL) != 0;
		if (overlay->is_hashing && tmt_now_ms() >= end)
			overlay->hashing_is_cancelled = true;
	}
	return !overlay->hashing_is_cancelled;
}

int tmt_overlay_commit(struct tmt_overlay *overlay, const struct tmt_transaction *transaction,
		       struct tmt_error *err)
{
	TMT_STORE_LOCKED(overlay->store);
	bool was_version_1 = overlay->fingerprint.due == TMT_RECORD_AT_EDIT;
	TMT_TRY(commit_locked(overlay, transaction, err));
	if (was_version_1)
		start_hashing_locked(overlay);
	return 0;
}

int tmt_overlay_attach(struct tmt_overlay *overlay, struct tmt_store *store, struct tmt_error *err)
{
	TMT_STORE_LOCKED(store);
	overlay->store = store;
	overlay->manifest = tmt_store_manifest(store);
	TMT_TRY(tmt_manifest_open_submap(overlay->manifest, TMT_OVERLAY_KEY,
					 TMT_OVERLAY_ENTRIES_KEY, err));
	return overlay->fingerprint.due == TMT_RECORD_NOW ?
		       commit_locked(overlay, &no_changes, err) :
		       0;
}
