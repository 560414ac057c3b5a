#include "store/store.h"

#include "base/disk.h"
#include "base/lock_order.h"
#include "base/log.h"
#include "source/file.h"
#include "store/manifest_slots.h"
#include "store/overlay/hash_job.h"
#include "store/overlay/overlay.h"
#include "store/timer.h"

#include <sys/random.h>
#include <sys/stat.h>

/* Both leave time for the work itself within the second and the five seconds promised. */
enum { GROUP_MS = 500, SYNC_MS = 3000 };
/* How long unmounting waits for the hash of an overlay's base. */
enum { HASH_WAIT_MS = 3000 };
#define MIN_HEADROOM (16 * TMT_MIB)
#define NOTHING UINT64_MAX
#define STORE_LOCKED(store)                                                                        \
	TMT_LOCK_RANK(TMT_RANK_STORE);                                                             \
	TMT_LOCKED(&(store)->lock)

struct tmt_store {
	struct tmt_source *source;
	const struct tmt_zt_file *file;
	struct tmt_overlay *delta; /* NULL unless it is an overlay */
	uint64_t first_free;	   /* where this mount's blobs start */
	struct tmt_timer commit_timer, sync_timer;
	struct tmt_hash_job hash_job;
	pthread_mutex_t sync_lock; /* taken before `lock` */

	pthread_mutex_t lock; /* for the rest */
	struct tmt_manifest *manifest;
	struct tmt_space space;
	struct tmt_slots scratch;
	struct tmt_zt_journal journal;
	uint64_t unsynced_since_snapshot; /* unsynced_from, once the running sync is done */
	bool has_changed;		  /* at all, since it was opened */
	bool has_grouped;		  /* changes that are not in the file yet */
	bool grouping_failed;
	bool has_unsynced;
	uint64_t checked_at_ms;
};

const struct tmt_zt_version *tmt_store_version(const struct tmt_store *store)
{
	return store->file->version;
}

struct tmt_source *tmt_store_source(const struct tmt_store *store)
{
	return store->source;
}

int tmt_store_check_name(const struct tmt_store *store, struct tmt_span name, struct tmt_error *err)
{
	if (name.len > store->file->version->max_name)
		return tmt_fail(err, ENAMETOOLONG, "the name '%s' is longer than %zu bytes",
				TMT_SHOW(name), store->file->version->max_name);
	if (!tmt_utf8_valid(name))
		return tmt_fail(err, EINVAL, "the name '%s' is not UTF-8", TMT_SHOW(name));
	return 0;
}

bool tmt_store_has(struct tmt_store *store, struct tmt_span key)
{
	STORE_LOCKED(store);
	return store->delta ? tmt_overlay_has(store->delta, store->manifest, key) :
			      tmt_manifest_has(store->manifest, key);
}

uint64_t tmt_store_data_end(struct tmt_store *store)
{
	STORE_LOCKED(store);
	return store->has_changed ? store->journal.data_end : store->file->manifest_offset;
}

static int check_writable(struct tmt_store *store, struct tmt_error *err)
{
	struct stat status;
	if (store->scratch.is_broken)
		return tmt_fail(err, EIO, "after an I/O error the file is no longer written to");
	if (fstat(store->source->fd, &status) < 0)
		return tmt_fail_errno(err, "cannot examine the file");
	if (status.st_nlink == 0)
		return tmt_fail(err, EIO, "the file has been deleted or replaced");
	if ((uint64_t)status.st_size != store->scratch.file_size)
		return tmt_fail(err, EIO, "another program has changed the file");
	TMT_TRY(tmt_source_check(store->source, err));
	store->checked_at_ms = tmt_now_ms();
	return 0;
}

int tmt_store_check(struct tmt_store *store, struct tmt_error *err)
{
	STORE_LOCKED(store);
	return check_writable(store, err);
}

static int render(struct tmt_store *store, struct tmt_encoded_manifest **out, struct tmt_error *err)
{
	TMT_AUTO_ENCODED_MANIFEST struct tmt_encoded_manifest *image = calloc(1, sizeof(*image));
	if (!image)
		return tmt_fail_memory(err);
	image->references = 1;
	store->journal.generation++;
	tmt_manifest_render(store->manifest, &store->journal, &image->bytes);
	TMT_TRY(tmt_buffer_check(&image->bytes, err));
	*out = TMT_TAKE(image);
	return 0;
}

/* Readies the file for its first edit, while the manifest is still as it was read. */
static int begin(struct tmt_store *store, struct tmt_error *err)
{
	struct tmt_slots *scratch = &store->scratch;
	TMT_TRY(check_writable(store, err));
	if (scratch->current)
		return 0;
	/* What a crash left is about to be reused, its durable manifest included. */
	if (store->file->has_journal)
		TMT_TRY(tmt_disk_sync(scratch->fd, err));
	TMT_TRY(render(store, &scratch->current, err));
	if (store->file->has_journal)
		scratch->durable = tmt_encoded_manifest_ref(scratch->current);
	return 0;
}

/* Makes room for data up to `end` and for the manifest as it is now. */
static int make_room(struct tmt_store *store, uint64_t end, struct tmt_error *err)
{
	struct tmt_slots *scratch = &store->scratch;
	uint64_t len =
		tmt_max(tmt_manifest_size_bound(store->manifest), scratch->current->bytes.len);
	if (end <= scratch->start && tmt_slots_fits(scratch, len))
		return 0;
	/* Headroom is a hole, and keeps the number of moves logarithmic. */
	uint64_t used = end - store->first_free;
	uint64_t headroom =
		tmt_max(MIN_HEADROOM, tmt_max(used / 2, 3 * tmt_min(used, TMT_GIB / 3)));
	int rc = tmt_slots_move(scratch, end + headroom, len, err);
	return rc == -EFBIG && !scratch->is_broken ? tmt_slots_move(scratch, end, len, err) : rc;
}

static int grow(struct tmt_store *store, struct tmt_extent *extent, uint64_t size,
		struct tmt_error *err)
{
	uint64_t offset = extent->capacity ? extent->offset : store->space.tail;
	if (offset + extent->capacity != store->space.tail)
		return -EXDEV;
	if (size > INT64_MAX / 4 - offset)
		return tmt_fail(err, EFBIG, "the container would be too large");
	uint64_t capacity = tmt_round_up(size, store->file->version->alignment);
	TMT_TRY(make_room(store, offset + capacity, err));
	*extent = (struct tmt_extent){ offset, capacity };
	store->space.tail = offset + capacity;
	return 0;
}

int tmt_store_grow(struct tmt_store *store, struct tmt_extent *extent, uint64_t needed,
		   uint64_t hoped, struct tmt_error *err)
{
	STORE_LOCKED(store);
	/* This comes before every write, and a check costs as much as a small one. */
	if (needed <= extent->capacity && store->scratch.current && !store->scratch.is_broken &&
	    store->checked_at_ms == tmt_now_ms())
		return 0;
	TMT_TRY(begin(store, err));
	if (needed <= extent->capacity)
		return 0;
	int rc = grow(store, extent, tmt_max(needed, hoped), err);
	return rc == -EFBIG ? grow(store, extent, needed, err) : rc;
}

int tmt_store_reserve_exactly(struct tmt_store *store, uint64_t size, struct tmt_extent *out,
			      struct tmt_error *err)
{
	STORE_LOCKED(store);
	TMT_TRY(begin(store, err));
	*out = (struct tmt_extent){ 0 };
	if (tmt_space_take_hole(&store->space, tmt_round_up(size, store->file->version->alignment),
				out))
		return 0;
	return grow(store, out, size, err);
}

void tmt_store_trim(struct tmt_store *store, struct tmt_extent *extent, uint64_t keep,
		    uint64_t written)
{
	struct tmt_error ignored;
	written = tmt_min(written, extent->capacity);
	if (written > keep && tmt_store_check(store, &ignored) == 0)
		tmt_disk_punch(store->source->fd, extent->offset + keep,
			       tmt_round_up(written, store->file->version->alignment) - keep);

	STORE_LOCKED(store);
	uint64_t kept = tmt_round_up(keep, store->file->version->alignment);
	assert(kept <= extent->capacity);
	tmt_space_release(&store->space,
			  (struct tmt_extent){ extent->offset + kept, extent->capacity - kept });
	extent->capacity = kept;
}

static int commit(struct tmt_store *store, struct tmt_error *err)
{
	TMT_AUTO_ENCODED_MANIFEST struct tmt_encoded_manifest *image = NULL;
	TMT_TRY(check_writable(store, err));
	TMT_TRY(render(store, &image, err));
	TMT_TRY(tmt_slots_publish(&store->scratch, image, err));
	store->has_grouped = store->grouping_failed = false;
	return 0;
}

static int commit_grouped(struct tmt_store *store, struct tmt_error *err)
{
	int rc = store->has_grouped ? commit(store, err) : 0;
	store->grouping_failed |= rc < 0;
	return rc;
}

/* Notes the blobs of `after` that this mount wrote and that `before` did not have. */
static void note_blobs(const struct tmt_store *store, struct tmt_change change,
		       struct tmt_zt_journal *journal, uint64_t *lowest)
{
	for (size_t i = 0; change.after && i < change.after->part_count; i++) {
		const struct tmt_part *part = &change.after->parts[i];
		if (part->shard || part->origin || part->stored_size == 0 ||
		    part->offset < store->first_free)
			continue;
		const struct tmt_part *old = change.before && i < change.before->part_count ?
						     &change.before->parts[i] :
						     NULL;
		if (old && !old->shard && !old->origin && old->offset == part->offset &&
		    old->stored_size == part->stored_size)
			continue;
		journal->data_end = tmt_max(journal->data_end, part->offset + part->stored_size);
		*lowest = tmt_min(*lowest, part->offset);
	}
}

static int remove_tensor(struct tmt_store *store, const struct tmt_tensor *tensor,
			 struct tmt_error *err)
{
	return store->delta ? tmt_overlay_remove(store->delta, store->manifest, tensor, err) :
			      tmt_manifest_remove(store->manifest, tensor->key, err);
}

static int add_tensor(struct tmt_store *store, const struct tmt_tensor *tensor,
		      struct tmt_error *err)
{
	if (store->delta)
		return tmt_overlay_add(store->delta, store->manifest, tensor, err);
	TMT_TRY(tmt_store_check_name(store, tensor->key, err));
	return tmt_manifest_add(store->manifest, tensor, err);
}

static int set_attributes(struct tmt_store *store, struct tmt_span attributes,
			  struct tmt_error *err)
{
	if (store->delta)
		return tmt_overlay_set_attributes(store->delta, store->manifest, attributes, err);
	TMT_CBOR_MAP(map);
	TMT_BUFFER(sorted);
	tmt_cbor_map_copy_others(&map, attributes, (const char *const[]){ NULL });
	tmt_cbor_map_finish(&map, &sorted);
	TMT_TRY(tmt_buffer_check(&sorted, err));
	return tmt_manifest_set_attributes(store->manifest, tmt_buffer_span(&sorted), err);
}

static int edit_manifest(struct tmt_store *store, const struct tmt_change *changes, size_t count,
			 const struct tmt_span *attributes, struct tmt_error *err)
{
	for (size_t i = 0; i < count; i++)
		if (changes[i].before)
			TMT_TRY(remove_tensor(store, changes[i].before, err));
	for (size_t i = 0; i < count; i++)
		if (changes[i].after)
			TMT_TRY(add_tensor(store, changes[i].after, err));
	return attributes ? set_attributes(store, *attributes, err) : 0;
}

/* Whether the model is large, and so is the manifest that each commit writes. */
static bool may_group(const struct tmt_store *store)
{
	size_t in_base = store->delta ? TMT_ITEM_COUNT(&store->delta->base, struct tmt_tensor) : 0;
	return tmt_manifest_count(store->manifest) > TMT_STORE_GROUP_ABOVE ||
	       tmt_min(in_base, tmt_manifest_note_count(store->manifest)) > TMT_STORE_GROUP_ABOVE;
}

static int commit_or_group(struct tmt_store *store, struct tmt_error *err)
{
	/* Even for a grouped change, so that a full disk is reported to whoever made it. */
	TMT_TRY(make_room(store, store->space.tail, err));
	if (!may_group(store) || store->grouping_failed)
		return commit(store, err);
	store->has_grouped = true;
	tmt_timer_arm(&store->commit_timer, GROUP_MS);
	return 0;
}

static int apply_locked(struct tmt_store *store, const struct tmt_change *changes, size_t count,
			const struct tmt_span *attributes, struct tmt_error *err)
{
	struct tmt_fingerprint *base = store->delta ? &store->delta->fingerprint : NULL;
	TMT_TRY(begin(store, err));
	struct tmt_zt_journal before = store->journal;
	uint64_t lowest = NOTHING;
	for (size_t i = 0; i < count; i++)
		note_blobs(store, changes[i], &store->journal, &lowest);
	store->journal.unsynced_from = tmt_min(before.unsynced_from, lowest);

	int rc = edit_manifest(store, changes, count, attributes, err);
	bool records_base =
		rc == 0 && base &&
		(base->due == TMT_RECORD_NOW ||
		 (base->due == TMT_RECORD_AT_EDIT && tmt_manifest_differs(store->manifest)));
	if (records_base)
		rc = tmt_overlay_record_base(store->delta, store->manifest, err);
	bool differs = rc == 0 && tmt_manifest_differs(store->manifest);
	if (differs)
		rc = commit_or_group(store, err);
	if (rc < 0 || !differs) {
		tmt_manifest_undo(store->manifest);
		before.generation = store->journal.generation;
		store->journal = before;
		return rc;
	}
	tmt_manifest_keep(store->manifest);
	store->unsynced_since_snapshot = tmt_min(store->unsynced_since_snapshot, lowest);
	store->has_changed = store->has_unsynced = true;
	tmt_timer_arm(&store->sync_timer, SYNC_MS);
	if (records_base && base->due == TMT_RECORD_AT_EDIT)
		tmt_hash_job_start(&store->hash_job);
	if (records_base)
		base->due = TMT_RECORD_NEVER;
	return 0;
}

int tmt_store_apply(struct tmt_store *store, const struct tmt_change *changes, size_t count,
		    const struct tmt_span *attributes, struct tmt_error *err)
{
	STORE_LOCKED(store);
	return apply_locked(store, changes, count, attributes, err);
}

/* The state to make durable, or NULL if it is so already. */
static int take_snapshot(struct tmt_store *store, struct tmt_encoded_manifest **out,
			 struct tmt_error *err)
{
	STORE_LOCKED(store);
	if (!store->has_unsynced)
		return 0;
	TMT_TRY(check_writable(store, err));
	TMT_TRY(commit_grouped(store, err));
	*out = tmt_encoded_manifest_ref(store->scratch.current);
	store->has_unsynced = false;
	store->unsynced_since_snapshot = NOTHING;
	return 0;
}

int tmt_store_sync(struct tmt_store *store, struct tmt_error *err)
{
	TMT_LOCK_RANK(TMT_RANK_SYNC);
	TMT_LOCKED(&store->sync_lock);
	struct tmt_encoded_manifest *snapshot = NULL;
	TMT_TRY(take_snapshot(store, &snapshot, err));
	if (!snapshot)
		return 0;
	/* This can take long, and writers carry on meanwhile. */
	int rc = tmt_disk_sync(store->source->fd, err);

	pthread_mutex_lock(&store->lock);
	/* After a failed sync the kernel has dropped the data, and the next sync would succeed. */
	store->scratch.is_broken |= rc < 0;
	if (rc == 0)
		rc = check_writable(store, err);
	if (rc == 0)
		rc = tmt_slots_keep(&store->scratch, snapshot, err);
	if (rc == 0)
		store->journal.unsynced_from = store->unsynced_since_snapshot;
	store->has_unsynced |= rc < 0;
	tmt_encoded_manifest_unref(snapshot);
	pthread_mutex_unlock(&store->lock);
	return rc;
}

/* A timer that fails tries again, and tmt_store_finish() has the last word. */
static bool report(const struct tmt_store *store, int rc, const struct tmt_error *err)
{
	if (rc < 0)
		tmt_log(TMT_ERROR, "%s: changes are not saved yet: %s", store->source->name,
			err->text);
	return rc == 0;
}

static bool on_commit_timer(void *context)
{
	struct tmt_store *store = context;
	struct tmt_error err;
	STORE_LOCKED(store);
	return report(store, commit_grouped(store, &err), &err);
}

static bool on_sync_timer(void *store)
{
	struct tmt_error err;
	return report(store, tmt_store_sync(store, &err), &err);
}

static int start(struct tmt_store *store, struct tmt_error *err)
{
	TMT_TRY(tmt_manifest_new(store->file, &store->manifest, err));
	if (getrandom(&store->journal.session, sizeof(store->journal.session), 0) < 0)
		return tmt_fail_errno(err, "cannot get random bytes");
	TMT_TRY(tmt_timer_start(&store->commit_timer, on_commit_timer, store, err));
	return tmt_timer_start(&store->sync_timer, on_sync_timer, store, err);
}

int tmt_store_open(struct tmt_source *source, const struct tmt_zt_file *file,
		   struct tmt_store **out, struct tmt_error *err)
{
	assert(file->version && !file->why_read_only);
	struct tmt_store *store = calloc(1, sizeof(*store));
	if (!store)
		return tmt_fail_memory(err);
	/* Only a journal shows that the end of the file is a crashed mount's, and free. */
	uint64_t used =
		file->has_journal ? tmt_max(file->journal.data_end, file->blobs_end) : file->size;
	store->source = source;
	store->file = file;
	store->first_free = store->space.tail = tmt_round_up(used, file->version->alignment);
	store->journal = (struct tmt_zt_journal){ .data_end = used, .unsynced_from = NOTHING };
	store->unsynced_since_snapshot = NOTHING;
	store->scratch = (struct tmt_slots){
		.fd = source->fd,
		.monitor = tmt_file_monitor(source),
		.version = file->version,
		.file_size = file->size,
		.start = used,
	};
	pthread_mutex_init(&store->lock, NULL);
	pthread_mutex_init(&store->sync_lock, NULL);

	int rc = start(store, err);
	if (rc < 0) {
		tmt_store_free(store);
		return rc;
	}
	*out = store;
	return 0;
}

static void record_base_hash(void *context, const struct tmt_hash_text *hash)
{
	struct tmt_store *store = context;
	struct tmt_error err;
	STORE_LOCKED(store);
	store->delta->fingerprint.content = *hash;
	store->delta->fingerprint.due = TMT_RECORD_NOW;
	if (apply_locked(store, NULL, 0, NULL, &err) < 0)
		tmt_log(TMT_WARNING, "%s: cannot record the hash of its base: %s",
			store->source->name, err.text);
}

int tmt_store_cover(struct tmt_store *store, struct tmt_overlay *delta, struct tmt_error *err)
{
	store->delta = delta;
	store->hash_job = (struct tmt_hash_job){ .base = &delta->fingerprint,
						 .record = record_base_hash,
						 .context = store };
	TMT_TRY(tmt_manifest_keep_notes(store->manifest, err));
	return delta->fingerprint.due == TMT_RECORD_NOW ?
		       tmt_store_apply(store, NULL, 0, NULL, err) :
		       0;
}

void tmt_store_start_background(struct tmt_store *store)
{
	if (!store || !store->delta)
		return;
	STORE_LOCKED(store);
	if (store->delta->fingerprint.due != TMT_RECORD_AT_EDIT)
		tmt_hash_job_start(&store->hash_job);
}

static int drop_scratch(struct tmt_store *store, struct tmt_error *err)
{
	const struct tmt_zt_version *version = store->file->version;
	TMT_TRY(check_writable(store, err));
	if (!store->has_changed && !store->file->has_journal)
		return tmt_slots_cut(&store->scratch, store->file->size, err);

	TMT_BUFFER(manifest);
	tmt_manifest_render(store->manifest, NULL, &manifest);
	TMT_TRY(tmt_buffer_check(&manifest, err));
	uint64_t offset = tmt_round_up(store->journal.data_end, version->manifest_alignment);
	TMT_TRY(make_room(store, offset + manifest.len + version->footer_size, err));
	return tmt_slots_finish(&store->scratch, tmt_buffer_span(&manifest), offset, err);
}

/* Readers and backup tools tell by the mtime whether the file has changed. */
static void settle_mtime(struct tmt_store *store)
{
	enum { COARSEST_TICK_S = 2 };
	struct tmt_error ignored;
	struct stat status;
	struct timespec before = store->source->mtime;
	if (check_writable(store, &ignored) < 0 || fstat(store->source->fd, &status) < 0)
		return;
	bool has_moved =
		status.st_mtim.tv_sec != before.tv_sec || status.st_mtim.tv_nsec != before.tv_nsec;
	if (store->has_changed && !has_moved)
		tmt_disk_set_mtime(store->source->fd,
				   (struct timespec){ before.tv_sec + COARSEST_TICK_S, 0 });
	else if (!store->has_changed && has_moved && store->scratch.file_size == store->file->size)
		tmt_monitor_announce_undone(store->scratch.monitor);
}

int tmt_store_finish(struct tmt_store *store, struct tmt_error *err)
{
	tmt_store_start_background(store);
	if (!tmt_hash_job_end(&store->hash_job, HASH_WAIT_MS))
		tmt_log(TMT_WARNING,
			"%s: its base is not hashed yet, so moving that needs '-o rebase'; the next "
			"writable mount starts the hash again",
			store->source->name);
	tmt_timer_stop(&store->commit_timer);
	tmt_timer_stop(&store->sync_timer);
	TMT_TRY(tmt_store_sync(store, err));
	if (store->scratch.slot_size > 0 && drop_scratch(store, err) < 0)
		tmt_log(TMT_WARNING, "%s: all is saved, but the file's unused end remains: %s",
			store->source->name, err->text);
	if (store->scratch.current)
		settle_mtime(store);
	return 0;
}

void tmt_store_free(struct tmt_store *store)
{
	if (!store)
		return;
	tmt_hash_job_end(&store->hash_job, 0);
	tmt_timer_stop(&store->commit_timer);
	tmt_timer_stop(&store->sync_timer);
	tmt_slots_free(&store->scratch);
	tmt_manifest_free(store->manifest);
	free(store);
}
