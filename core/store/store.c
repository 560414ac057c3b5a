#include "store/store.h"

#include "base/disk.h"
#include "base/log.h"
#include "base/timer.h"
#include "source/file.h"
#include "store/appends.h"
#include "store/history_writer.h"
#include "store/manifest_slots.h"
#include "store/part_edit.h"

#include <sys/random.h>

/* A change is promised to be in the manifest within a second, and on the disk within five. These
 * delays leave time for the work itself. */
enum { GROUP_MS = 500, SYNC_MS = 3000 };
/* Up to this many tensors, every change is in the manifest before its commit returns. */
enum { RECORD_ABOVE = 4096 };
#define MIN_HEADROOM (16 * TMT_MIB)
#define NO_OFFSET UINT64_MAX

struct tmt_store {
	struct tmt_source *source;
	const struct tmt_zt_file *file;
	uint64_t first_free; /* where this mount's blobs start */
	size_t record_above;
	struct tmt_timer group_timer, sync_timer;
	pthread_mutex_t sync_lock; /* taken before `lock` */

	pthread_mutex_t lock; /* for the rest */
	struct tmt_manifest *manifest;
	struct tmt_history_writer *history;
	struct tmt_part_edit_memo part_memo;
	struct tmt_space space;
	struct tmt_slots slots;
	struct tmt_zt_journal journal;
	struct tmt_buffer spare; /* for the next manifest, since fresh memory costs page faults */
	uint64_t unsynced_since_snapshot; /* unsynced_from, once the running sync is done */
	bool has_changed;		  /* at all, since it was opened */
	bool has_grouped;		  /* changes that only records have so far */
	bool grouping_failed; /* so the next change writes the manifest, and gets the error */
	bool has_unsynced;
	uint64_t reserved_end;	/* of the last room that has been reserved for a log */
	uint64_t checked_at_ms; /* when check_writable() last passed */
};

struct tmt_store *tmt_store_lock(struct tmt_store *store)
{
	pthread_mutex_lock(&store->lock);
	return store;
}

void tmt_store_unlock_at(struct tmt_store **store)
{
	tmt_manifest_undo((*store)->manifest);
	pthread_mutex_unlock(&(*store)->lock);
}

struct tmt_manifest *tmt_store_manifest(struct tmt_store *store)
{
	return store->manifest;
}

struct tmt_history_writer *tmt_store_history(struct tmt_store *store)
{
	return store->history;
}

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
	TMT_STORE_LOCKED(store);
	return tmt_manifest_has(store->manifest, key);
}

uint64_t tmt_store_data_end(struct tmt_store *store)
{
	TMT_STORE_LOCKED(store);
	return store->has_changed ? store->journal.data_end : store->file->manifest_offset;
}

struct tmt_model_times tmt_store_times(struct tmt_store *store)
{
	TMT_STORE_LOCKED(store);
	return tmt_manifest_status(store->manifest)->times;
}

static int check_writable(struct tmt_store *store, struct tmt_error *err)
{
	struct stat status;
	if (store->slots.is_broken)
		return tmt_fail(err, EIO, "after an I/O error the file is no longer written to");
	if (fstat(store->source->fd, &status) < 0)
		return tmt_fail_errno(err, "cannot examine the file");
	if (status.st_nlink == 0)
		return tmt_fail(err, EIO, "the file has been deleted or replaced");
	if ((uint64_t)status.st_size != store->slots.file_size)
		return tmt_fail(err, EIO, "another program has changed the file");
	TMT_TRY(tmt_source_check(store->source, err));
	store->checked_at_ms = tmt_now_ms();
	return 0;
}

int tmt_store_check(struct tmt_store *store, struct tmt_error *err)
{
	TMT_STORE_LOCKED(store);
	return check_writable(store, err);
}

static int encode_manifest(struct tmt_store *store, struct tmt_encoded_manifest **out,
			   struct tmt_error *err)
{
	TMT_AUTO_ENCODED_MANIFEST struct tmt_encoded_manifest *encoded =
		calloc(1, sizeof(*encoded));
	if (!encoded)
		return tmt_fail_memory(err);
	encoded->references = 1;
	TMT_SWAP(encoded->bytes, store->spare);
	store->journal.generation++;
	TMT_TRY(tmt_manifest_encode(store->manifest, &store->journal, &encoded->bytes, err));
	encoded->takes_records = store->journal.has_records;
	encoded->checksum = store->journal.checksum;
	*out = TMT_TAKE(encoded);
	return 0;
}

int tmt_store_begin(struct tmt_store *store, struct tmt_error *err)
{
	struct tmt_slots *slots = &store->slots;
	TMT_TRY(check_writable(store, err));
	if (slots->current)
		return 0;
	/* A crashed mount's slots are about to be reused, the durable one too. So the state that
	 * was read must be durable first. */
	if (store->file->has_journal)
		TMT_TRY(tmt_disk_sync(slots->fd, err));
	TMT_TRY(tmt_history_writer_begin(store->history, err));
	TMT_TRY(encode_manifest(store, &slots->current, err));
	if (store->file->has_journal)
		slots->durable = tmt_encoded_manifest_ref(slots->current);
	return 0;
}

/* Makes room for data up to `end` and for the manifest as it is now. */
static int make_room(struct tmt_store *store, uint64_t end, struct tmt_error *err)
{
	struct tmt_slots *slots = &store->slots;
	uint64_t len = tmt_max(tmt_manifest_size_bound(store->manifest), slots->current->bytes.len);
	if (end <= slots->start && tmt_slots_fits(slots, len))
		return 0;
	/* Headroom is a hole, and keeps the number of moves logarithmic. */
	uint64_t used = end - store->first_free;
	uint64_t headroom =
		tmt_max(MIN_HEADROOM, tmt_max(used / 2, 3 * tmt_min(used, TMT_GIB / 3)));
	int rc = tmt_slots_move(slots, end + headroom, len, err);
	return rc == -EFBIG && !slots->is_broken ? tmt_slots_move(slots, end, len, err) : rc;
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

/* A check precedes every write of data, and costs as much as a small one: do one each millisecond.
 */
static bool was_just_checked(const struct tmt_store *store)
{
	return store->slots.current && !store->slots.is_broken &&
	       store->checked_at_ms == tmt_now_ms();
}

int tmt_store_grow(struct tmt_store *store, struct tmt_extent *extent, uint64_t needed,
		   uint64_t hoped, struct tmt_error *err)
{
	TMT_STORE_LOCKED(store);
	if (needed <= extent->capacity && was_just_checked(store))
		return 0;
	TMT_TRY(tmt_store_begin(store, err));
	if (needed <= extent->capacity)
		return 0;
	int rc = grow(store, extent, tmt_max(needed, hoped), err);
	return rc == -EFBIG ? grow(store, extent, needed, err) : rc;
}

int tmt_store_reserve_exactly(struct tmt_store *store, uint64_t size, struct tmt_extent *out,
			      struct tmt_error *err)
{
	TMT_STORE_LOCKED(store);
	if (!was_just_checked(store))
		TMT_TRY(tmt_store_begin(store, err));
	*out = (struct tmt_extent){ 0 };
	if (tmt_space_take_hole(&store->space, tmt_round_up(size, store->file->version->alignment),
				out))
		return 0;
	return grow(store, out, size, err);
}

int tmt_store_use_reserved(struct tmt_store *store, struct tmt_error *err)
{
	TMT_STORE_LOCKED(store);
	TMT_TRY(tmt_store_begin(store, err));
	/* Until the slots have made the file longer, any write passes for another program's. */
	return make_room(store, store->space.tail, err);
}

void tmt_store_punch(struct tmt_store *store, struct tmt_extent extent, uint64_t keep,
		     uint64_t written)
{
	struct tmt_error ignored;
	written = tmt_min(written, extent.capacity);
	if (written > keep && tmt_store_check(store, &ignored) == 0)
		tmt_disk_punch(store->source->fd, extent.offset + keep,
			       tmt_round_up(written, store->file->version->alignment) - keep);
}

void tmt_store_trim(struct tmt_store *store, struct tmt_extent *extent, uint64_t keep,
		    uint64_t written)
{
	tmt_store_punch(store, *extent, keep, written);
	TMT_STORE_LOCKED(store);
	uint64_t kept = tmt_round_up(keep, store->file->version->alignment);
	assert(kept <= extent->capacity);
	tmt_space_release(&store->space,
			  (struct tmt_extent){ extent->offset + kept, extent->capacity - kept });
	extent->capacity = kept;
}

static int publish(struct tmt_store *store, struct tmt_error *err)
{
	TMT_AUTO_ENCODED_MANIFEST struct tmt_encoded_manifest *encoded = NULL;
	TMT_TRY(check_writable(store, err));
	TMT_TRY(encode_manifest(store, &encoded, err));
	TMT_AUTO_ENCODED_MANIFEST struct tmt_encoded_manifest *previous =
		tmt_encoded_manifest_ref(store->slots.current);
	TMT_TRY(tmt_slots_publish(&store->slots, encoded, err));
	if (previous->references == 1 && !store->journal.has_records) {
		TMT_SWAP(store->spare, previous->bytes);
		store->spare.len = 0;
	}
	store->has_grouped = store->grouping_failed = false;
	return 0;
}

static int publish_grouped(struct tmt_store *store, struct tmt_error *err)
{
	if (!store->has_grouped)
		return 0;
	/* The records of an earlier mount come before there are slots. */
	int rc = tmt_store_begin(store, err);
	if (rc == 0)
		rc = make_room(store, store->space.tail, err);
	if (rc == 0)
		rc = publish(store, err);
	store->grouping_failed |= rc < 0;
	return rc;
}

/* Whether the part's bytes lie in the store's file, and were written since it was opened. */
static bool is_appended(const struct tmt_store *store, const struct tmt_part *part)
{
	return part->source == store->source && part->stored_size > 0 &&
	       (part->offset >= store->first_free || part->is_fresh);
}

/* Raises the journal's data_end and lowers `*lowest` to cover the blobs that a change brings. */
static void add_new_blobs(struct tmt_store *store, struct tmt_change change, uint64_t *lowest)
{
	for (size_t i = 0; change.after && i < change.after->part_count; i++) {
		const struct tmt_part *part = &change.after->parts[i];
		const struct tmt_part *old = change.before && i < change.before->part_count ?
						     &change.before->parts[i] :
						     NULL;
		if (!is_appended(store, part) ||
		    (old && is_appended(store, old) && old->offset == part->offset &&
		     old->stored_size == part->stored_size && old->reserved >= part->reserved &&
		     tmt_span_equal(old->digest, part->digest)))
			continue;
		uint64_t end = part->offset + tmt_max(part->stored_size, part->reserved);
		store->journal.data_end = tmt_max(store->journal.data_end, end);
		*lowest = tmt_min(*lowest, part->offset);
	}
}

static void note_reserved(struct tmt_store *store, const struct tmt_tensor *tensor)
{
	TMT_FOR_PARTS(part, tensor)
		if (part->reserved > 0 && part->source == store->source)
			store->reserved_end =
				tmt_max(store->reserved_end, part->offset + part->reserved);
}

/* Returns 1 if the current manifest has no room for the record. */
static int add_record(struct tmt_store *store, struct tmt_error *err)
{
	TMT_BUFFER(record);
	uint64_t checksum = tmt_manifest_add_record(store->manifest, &store->journal,
						    store->slots.current->checksum, &record);
	TMT_TRY(tmt_buffer_check(&record, err));
	if (record.len > tmt_slots_record_room(&store->slots))
		return 1;
	TMT_TRY(tmt_slots_add_record(&store->slots, tmt_buffer_span(&record), checksum, err));
	store->has_grouped = true;
	tmt_timer_arm(&store->group_timer, GROUP_MS);
	return 0;
}

/* Writes the manifest's tentative edits. Writing all of a large manifest each time would make the
 * cost quadratic. */
static int write_edits(struct tmt_store *store, size_t entries, bool needs_manifest,
		       struct tmt_error *err)
{
	/* Even for a record, so that a full disk is reported to whoever made the change. */
	TMT_TRY(make_room(store, store->space.tail, err));
	store->journal.has_records = entries > store->record_above;
	int rc = store->journal.has_records && !needs_manifest && !store->grouping_failed ?
			 add_record(store, err) :
			 1;
	return rc == 1 ? publish(store, err) : rc;
}

/* Recovery checks only the blobs of the current state, so another state and its blobs must be on
 * the disk before a manifest points to it. */
static int append_state(void *context, struct tmt_span manifest, uint64_t *offset,
			struct tmt_error *err)
{
	struct tmt_store *store = context;
	struct tmt_extent extent = { 0 };
	TMT_TRY(grow(store, &extent, manifest.len, err));
	store->journal.data_end = extent.offset + manifest.len;
	*offset = extent.offset;
	TMT_TRY(tmt_disk_write(store->source->fd, manifest.bytes, manifest.len, extent.offset,
			       err));
	int rc = tmt_disk_sync(store->source->fd, err);
	store->slots.is_broken |= rc < 0;
	return rc;
}

/* Returns 1 if the history changes. */
static int edit_history(struct tmt_store *store, const struct tmt_transaction *transaction,
			struct tmt_error *err)
{
	struct tmt_span link;
	TMT_TRY(tmt_history_writer_prepare(store->history, transaction, &link, err));
	if (link.bytes)
		TMT_TRY(tmt_manifest_set_history(store->manifest, link, err));
	return link.bytes != NULL;
}

int tmt_store_commit_edits(struct tmt_store *store, const struct tmt_transaction *transaction,
			   size_t tensors, struct tmt_error *err)
{
	/* The history is never left to a record, which another program could overtake. */
	int changes_history = edit_history(store, transaction, err);
	TMT_TRY(changes_history);
	if (!tmt_manifest_differs(store->manifest))
		return 0;
	struct tmt_zt_journal before = store->journal;
	uint64_t lowest = NO_OFFSET;
	TMT_FOR_ITEMS(struct tmt_change, change, &transaction->changes)
		add_new_blobs(store, *change, &lowest);
	store->journal.unsynced_from = tmt_min(before.unsynced_from, lowest);

	int rc = write_edits(store, tensors, changes_history, err);
	if (rc < 0) {
		before.generation = store->journal.generation;
		store->journal = before;
		return rc;
	}
	tmt_manifest_keep(store->manifest);
	tmt_history_writer_keep(store->history);
	TMT_FOR_ITEMS(struct tmt_change, change, &transaction->changes)
		if (change->after)
			note_reserved(store, change->after);
	store->unsynced_since_snapshot = tmt_min(store->unsynced_since_snapshot, lowest);
	store->has_changed = store->has_unsynced = true;
	tmt_timer_arm(&store->sync_timer, SYNC_MS);
	return 0;
}

static int patch_attributes(struct tmt_manifest *manifest, struct tmt_span patch,
			    struct tmt_error *err)
{
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(patch);
	for (struct tmt_span key, value; tmt_attribute_patch_next(&cursor, &key, &value);)
		TMT_TRY(tmt_manifest_set_attribute(manifest, key, value, err));
	return 0;
}

static int set_attributes(struct tmt_manifest *manifest, struct tmt_span attributes,
			  struct tmt_error *err)
{
	TMT_CBOR_MAP(map);
	TMT_BUFFER(sorted);
	tmt_cbor_map_copy_others(&map, attributes, (const char *const[]){ NULL });
	tmt_cbor_map_finish(&map, &sorted);
	TMT_TRY(tmt_buffer_check(&sorted, err));
	return tmt_manifest_set_attributes(manifest, tmt_buffer_span(&sorted), err);
}

static size_t entry_count(const struct tmt_store *store)
{
	return tmt_max(tmt_manifest_count(store->manifest),
		       tmt_manifest_attribute_count(store->manifest));
}

static int commit_part(struct tmt_store *store, const struct tmt_transaction *transaction,
		       struct tmt_error *err)
{
	struct tmt_part_edit edit;
	TMT_TRY(tmt_part_edit_apply(store->manifest, transaction, &store->part_memo, &edit, err));
	size_t parts = TMT_ITEMS(&transaction->changes, struct tmt_change)->after->part_count;
	return tmt_store_commit_edits(store, &edit.transaction, tmt_max(entry_count(store), parts),
				      err);
}

int tmt_store_commit(struct tmt_store *store, const struct tmt_transaction *transaction,
		     struct tmt_error *err)
{
	TMT_STORE_LOCKED(store);
	TMT_TRY(tmt_store_begin(store, err));
	if (transaction->only_part > 0)
		return commit_part(store, transaction, err);
	/* All removals come first, since a tensor may take the name that another gives up. */
	TMT_FOR_ITEMS(struct tmt_change, change, &transaction->changes)
		if (change->before)
			TMT_TRY(tmt_manifest_remove(store->manifest, change->before->key, err));
	TMT_FOR_ITEMS(struct tmt_change, change, &transaction->changes)
		if (change->after) {
			TMT_TRY(tmt_store_check_name(store, change->after->key, err));
			TMT_TRY(tmt_manifest_add(store->manifest, change->after, err));
		}
	if (transaction->attributes.is_patch)
		TMT_TRY(patch_attributes(store->manifest, transaction->attributes.map, err));
	else if (transaction->attributes.map.bytes)
		TMT_TRY(set_attributes(store->manifest, transaction->attributes.map, err));
	TMT_TRY(tmt_status_table_apply(tmt_manifest_status(store->manifest), transaction, err));
	return tmt_store_commit_edits(store, transaction, entry_count(store), err);
}

void tmt_store_note_unsynced(struct tmt_store *store)
{
	TMT_STORE_LOCKED(store);
	store->has_unsynced = true;
	tmt_timer_arm(&store->sync_timer, SYNC_MS);
}

/* The state to make durable, or NULL if it is so already. */
static int take_snapshot(struct tmt_store *store, struct tmt_encoded_manifest **out,
			 struct tmt_error *err)
{
	TMT_STORE_LOCKED(store);
	if (!store->has_unsynced)
		return 0;
	TMT_TRY(check_writable(store, err));
	TMT_TRY(publish_grouped(store, err));
	*out = tmt_encoded_manifest_ref(store->slots.current);
	store->has_unsynced = false;
	store->unsynced_since_snapshot = NO_OFFSET;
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

	TMT_STORE_LOCKED(store);
	/* After a failed sync the kernel has dropped the data, and the next sync would succeed. */
	store->slots.is_broken |= rc < 0;
	if (rc == 0)
		rc = check_writable(store, err);
	if (rc == 0)
		rc = tmt_slots_set_durable(&store->slots, snapshot, err);
	if (rc == 0)
		store->journal.unsynced_from = store->unsynced_since_snapshot;
	store->has_unsynced |= rc < 0;
	tmt_encoded_manifest_unref(snapshot);
	return rc;
}

/* Logs a timer's failure. It tries again, and tmt_store_finish() fails if that is in vain. */
static bool report(const struct tmt_store *store, int rc, const struct tmt_error *err)
{
	if (rc < 0)
		tmt_log(TMT_ERROR, "%s: changes are not saved yet: %s", store->source->name,
			err->text);
	return rc == 0;
}

static bool on_group_timer(void *context)
{
	struct tmt_store *store = context;
	struct tmt_error err;
	TMT_STORE_LOCKED(store);
	return report(store, publish_grouped(store, &err), &err);
}

static bool on_sync_timer(void *store)
{
	struct tmt_error err;
	return report(store, tmt_store_sync(store, &err), &err);
}

/* Every tensor gets a record, since the first edit changes the mtime of the file. */
static int load_status(struct tmt_store *store, struct tmt_error *err)
{
	struct tmt_zt_status status = store->file->status;
	TMT_BUFFER(records);
	TMT_FOR_TENSORS(tensor, store->file->model) {
		struct tmt_zt_record record = tmt_zt_record_of(tensor);
		tmt_buffer_add(&records, &record, sizeof(record));
		note_reserved(store, tensor);
	}
	TMT_TRY(tmt_buffer_check(&records, err));
	status.records = tmt_buffer_span(&records);
	return tmt_status_table_load(tmt_manifest_status(store->manifest), &status, err);
}

TMT_DEFINE_CLEANUP(tmt_store_free, struct tmt_store)

int tmt_store_open(struct tmt_source *source, const struct tmt_zt_file *file,
		   struct tmt_store **out, struct tmt_error *err)
{
	assert(file->version && !file->why_read_only);
	TMT_CLEANUP(tmt_store_free_at) struct tmt_store *store = calloc(1, sizeof(*store));
	if (!store)
		return tmt_fail_memory(err);
	/* Only a journal shows that the end of the file is a crashed mount's, and free. */
	uint64_t used =
		file->has_journal ? tmt_max(file->journal.data_end, file->blobs_end) : file->size;
	store->source = source;
	store->file = file;
	store->record_above = RECORD_ABOVE;
	store->first_free = store->space.tail = tmt_round_up(used, file->version->alignment);
	store->journal = (struct tmt_zt_journal){ .data_end = used, .unsynced_from = NO_OFFSET };
	store->unsynced_since_snapshot = NO_OFFSET;
	store->slots = (struct tmt_slots){
		.fd = source->fd,
		.monitor = tmt_file_monitor(source),
		.version = file->version,
		.file_size = file->size,
		.start = used,
	};
	pthread_mutex_init(&store->lock, NULL);
	pthread_mutex_init(&store->sync_lock, NULL);

	TMT_TRY(tmt_manifest_new(file, &store->manifest, err));
	if (!(store->history = tmt_history_writer_new(file, store->manifest, append_state, store)))
		return tmt_fail_memory(err);
	TMT_TRY(load_status(store, err));
	if (getrandom(&store->journal.session, sizeof(store->journal.session), 0) < 0)
		return tmt_fail_errno(err, "cannot get random bytes");
	TMT_TRY(tmt_timer_start(&store->group_timer, on_group_timer, store, err));
	TMT_TRY(tmt_timer_start(&store->sync_timer, on_sync_timer, store, err));
	*out = TMT_TAKE(store);
	return 0;
}

void tmt_store_record_above(struct tmt_store *store, size_t entries)
{
	TMT_STORE_LOCKED(store);
	store->record_above = entries;
}

void tmt_store_take_over_records(struct tmt_store *store)
{
	TMT_STORE_LOCKED(store);
	if (store->file->records.count == 0 || store->slots.slot_size > 0)
		return;
	store->has_grouped = store->has_unsynced = true;
	tmt_timer_arm(&store->group_timer, GROUP_MS);
	tmt_timer_arm(&store->sync_timer, SYNC_MS);
}

static int drop_slots(struct tmt_store *store, struct tmt_error *err)
{
	const struct tmt_zt_version *version = store->file->version;
	TMT_TRY(check_writable(store, err));
	if (!store->has_changed && !store->file->has_journal)
		return tmt_slots_cut(&store->slots, store->file->size, err);

	TMT_BUFFER(manifest);
	TMT_TRY(tmt_manifest_encode(store->manifest, NULL, &manifest, err));
	/* A later mount will write to reserved room, which must not look like an overwrite. */
	uint64_t end = store->reserved_end ? store->reserved_end + TMT_WATCHED_END : 0;
	uint64_t offset =
		tmt_round_up(tmt_max(store->journal.data_end, end), version->manifest_alignment);
	TMT_TRY(make_room(store, offset + manifest.len + version->footer_size, err));
	return tmt_slots_finish(&store->slots, tmt_buffer_span(&manifest), offset, err);
}

/* Readers and backup tools tell by the mtime whether a file has changed. So move it if a change
 * fell within one tick of the filesystem's clock, and put it back if nothing was committed. */
static void correct_mtime(struct tmt_store *store)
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
	else if (!store->has_changed && has_moved && store->slots.file_size == store->file->size)
		tmt_monitor_announce_undone(store->slots.monitor);
}

int tmt_store_finish(struct tmt_store *store, struct tmt_error *err)
{
	tmt_timer_stop(&store->group_timer);
	tmt_timer_stop(&store->sync_timer);
	TMT_TRY(tmt_store_sync(store, err));
	if (store->slots.slot_size > 0 && drop_slots(store, err) < 0)
		tmt_log(TMT_WARNING, "%s: all is saved, but the file's unused end remains: %s",
			store->source->name, err->text);
	if (store->slots.current)
		correct_mtime(store);
	return 0;
}

int tmt_store_merge_records(struct tmt_source *source, const struct tmt_zt_file *file,
			    struct tmt_error *err)
{
	TMT_CLEANUP(tmt_store_free_at) struct tmt_store *store = NULL;
	TMT_TRY(tmt_store_open(source, file, &store, err));
	/* As it was read, since that of an overlay is also for tensors of its base. */
	TMT_TRY(tmt_status_table_load(tmt_manifest_status(store->manifest), &file->status, err));
	tmt_store_take_over_records(store);
	return tmt_store_finish(store, err);
}

void tmt_store_free(struct tmt_store *store)
{
	if (!store)
		return;
	tmt_timer_stop(&store->group_timer);
	tmt_timer_stop(&store->sync_timer);
	tmt_encoded_manifest_unref(store->slots.current);
	tmt_encoded_manifest_unref(store->slots.durable);
	tmt_history_writer_free(store->history);
	tmt_manifest_free(store->manifest);
	tmt_buffer_free(&store->spare);
	tmt_tensor_unref(store->part_memo.tensor);
	free(store);
}
