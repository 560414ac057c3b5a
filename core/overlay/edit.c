/* Commits to an overlay: turns a transaction on the merged model into edits of its manifest. No
 * state is kept outside the manifest, so its undo is the whole rollback. The hash of the base is
 * committed here too, by a thread that works it out while the mount serves. */
#include "base/interrupt.h"
#include "base/log.h"
#include "model/expression/patched.h"
#include "model/layout.h"
#include "overlay/attributes.h"
#include "overlay/record.h"

/* How deep in the manifest these maps lie, of the 32 levels that zTensor 2 allows. */
enum { OBJECT_ATTRIBUTES = 3, ENTRY_ATTRIBUTES = 5 };

static struct tmt_cbor_tree *tree_of(const struct tmt_overlay *overlay)
{
	return tmt_manifest_tree(overlay->manifest);
}

static struct tmt_span entry_of(const struct tmt_overlay *overlay, struct tmt_span key,
				uint64_t occurrence, struct tmt_buffer *entry_key)
{
	key = tmt_overlay_entry_key(entry_key, key, occurrence);
	return tmt_cbor_tree_get(tree_of(overlay), TMT_OVERLAY_PATH(TMT_OVERLAY_ENTRIES_KEY, key));
}

static int set_entry(struct tmt_overlay *overlay, struct tmt_span key, uint64_t occurrence,
		     struct tmt_span entry, struct tmt_error *err)
{
	TMT_BUFFER(entry_key);
	key = tmt_overlay_entry_key(&entry_key, key, occurrence);
	TMT_TRY(tmt_buffer_check(&entry_key, err));
	return tmt_cbor_tree_set(tree_of(overlay), TMT_OVERLAY_PATH(TMT_OVERLAY_ENTRIES_KEY, key),
				 entry, err);
}

/* Without memory to find out, a name counts as taken. */
static bool has_tensor(const struct tmt_overlay *overlay, struct tmt_span key)
{
	TMT_BUFFER(entry_key);
	if (tmt_manifest_has(overlay->manifest, key) ||
	    tmt_cbor_kind(entry_of(overlay, key, 0, &entry_key)) == TMT_CBOR_MAP)
		return true;
	for (uint64_t occurrence = 0; tmt_overlay_find(overlay, key, occurrence); occurrence++)
		if (!entry_of(overlay, key, occurrence, &entry_key).bytes)
			return true;
	return entry_key.failed;
}

bool tmt_overlay_has(struct tmt_overlay *overlay, struct tmt_span key)
{
	TMT_STORE_LOCKED(overlay->store);
	return has_tensor(overlay, key);
}

static int remove_tensor(struct tmt_overlay *overlay, const struct tmt_tensor *tensor,
			 struct tmt_error *err)
{
	static const char null = (char)TMT_CBOR_NULL;
	TMT_BUFFER(entry_key);
	/* A renamed tensor still has its old occurrence, which counts only if the base has a tensor
	 * of that key and occurrence that is not removed yet. */
	uint64_t occurrence = tensor->occurrence;
	if (!tmt_overlay_find(overlay, tensor->key, occurrence) ||
	    entry_of(overlay, tensor->key, occurrence, &entry_key).bytes)
		occurrence = 0;
	TMT_TRY(tmt_buffer_check(&entry_key, err));
	if (occurrence == 0 && tmt_manifest_has(overlay->manifest, tensor->key))
		TMT_TRY(tmt_manifest_remove(overlay->manifest, tensor->key, err));
	bool hides_base = tmt_overlay_find(overlay, tensor->key, occurrence);
	return set_entry(overlay, tensor->key, occurrence,
			 hides_base ? (struct tmt_span){ &null, 1 } : TMT_NO_SPAN, err);
}

static void add_borrowed_part(struct tmt_buffer *out, const struct tmt_part *part)
{
	const struct tmt_tensor *owner = part->origin->tensor;
	TMT_CBOR_MAP(map);
	struct tmt_buffer *name = tmt_cbor_map_key(&map, TMT_SPAN("tensor"));
	tmt_cbor_add_head(name, tmt_utf8_valid(owner->key) ? TMT_CBOR_TEXT : TMT_CBOR_BYTES,
			  owner->key.len);
	tmt_buffer_add_span(name, owner->key);
	if (owner->occurrence > 0)
		tmt_cbor_add_uint(tmt_cbor_map_key(&map, TMT_SPAN("occurrence")),
				  owner->occurrence);
	tmt_cbor_add_text(tmt_cbor_map_key(&map, TMT_SPAN("part")), part->origin->part->name);
	tmt_zt_add_type(&map, part);
	tmt_cbor_map_finish(&map, out);
}

/* What the overlay's file holds of a tensor. */
struct object {
	struct tmt_buffer parts;     /* tmt_part */
	struct tmt_cbor_map patches; /* as the entry describes them */
	struct tmt_arena names;
	size_t next_number; /* for the name of a patch */
};

static void object_free(struct object *object)
{
	tmt_buffer_free(&object->parts);
	tmt_cbor_map_free(&object->patches);
	tmt_arena_free(&object->names);
}
#define OBJECT(name) TMT_CLEANUP(object_free) struct object name = { 0 }

static int add_patches(struct object *object, const struct tmt_tensor *tensor,
		       const struct tmt_part *part, struct tmt_error *err)
{
	TMT_BUFFER(blobs);
	TMT_CBOR_MAP(description);
	uint64_t original_size = tmt_part_unpatch(part, &blobs)->size;
	TMT_TRY(tmt_buffer_check(&blobs, err));
	struct tmt_buffer *names = tmt_cbor_map_key(&description, TMT_SPAN("blobs"));
	tmt_cbor_add_head(names, TMT_CBOR_ARRAY, TMT_ITEM_COUNT(&blobs, struct tmt_part));
	TMT_FOR_ITEMS(struct tmt_part, blob, &blobs) {
		const char *name;
		do
			name = tmt_arena_printf(&object->names, "patch.%zu", object->next_number++);
		while (name && tmt_tensor_part(tensor, name));
		if (!name)
			return tmt_fail_memory(err);
		blob->name = tmt_span_of(name);
		tmt_cbor_add_text(names, blob->name);
		tmt_buffer_add(&object->parts, blob, sizeof(*blob));
	}
	tmt_cbor_add_uint(tmt_cbor_map_key(&description, TMT_SPAN("size")), part->size);
	tmt_cbor_add_uint(tmt_cbor_map_key(&description, TMT_SPAN("original_size")), original_size);
	tmt_zt_add_type(&description, part);
	tmt_cbor_map_finish(&description, tmt_cbor_map_key(&object->patches, part->name));
	return 0;
}

/* Fills `object`, and gives it as a tensor that borrows from it. */
static int make_object(struct object *object, const struct tmt_tensor *tensor,
		       struct tmt_tensor *out, struct tmt_error *err)
{
	TMT_FOR_PARTS(part, tensor) {
		struct tmt_part original = *tmt_part_unpatch(part, NULL);
		original.name = part->name;
		if (!original.origin)
			tmt_buffer_add(&object->parts, &original, sizeof(original));
		if (tmt_part_is_patched(part))
			TMT_TRY(add_patches(object, tensor, part, err));
	}
	*out = *tensor;
	out->owner = NULL;
	out->native_layout = TMT_NO_SPAN;
	out->parts = TMT_ITEMS(&object->parts, struct tmt_part);
	out->part_count = TMT_ITEM_COUNT(&object->parts, struct tmt_part);
	return tmt_buffer_check(&object->parts, err);
}

/* Adds the entry that describes a tensor. */
static int describe(struct tmt_buffer *out, const struct tmt_tensor *tensor,
		    const struct tmt_cbor_map *patches, struct tmt_error *err)
{
	TMT_CBOR_MAP(parts);
	TMT_CBOR_MAP(entry);
	TMT_FOR_PARTS(part, tensor) {
		const struct tmt_part *original = tmt_part_unpatch(part, NULL);
		if (original->origin)
			add_borrowed_part(tmt_cbor_map_key(&parts, part->name), original);
	}
	if (patches && patches->count > 0)
		tmt_cbor_map_finish(patches, tmt_cbor_map_key(&entry, TMT_SPAN("patches")));
	tmt_cbor_map_finish(&parts, tmt_cbor_map_key(&entry, TMT_SPAN("parts")));
	tmt_cbor_add_text(tmt_cbor_map_key(&entry, TMT_SPAN("layout")), tensor->layout);
	struct tmt_buffer *shape = tmt_cbor_map_key(&entry, TMT_SPAN("shape"));
	tmt_cbor_add_head(shape, TMT_CBOR_ARRAY, tensor->rank);
	for (size_t i = 0; i < tensor->rank; i++)
		tmt_cbor_add_uint(shape, tensor->shape[i]);
	if (tmt_cbor_count(tensor->attributes) > 0)
		TMT_TRY(tmt_overlay_add_map(tmt_cbor_map_key(&entry, TMT_SPAN("attributes")),
					    tensor->attributes, ENTRY_ATTRIBUTES, err));
	tmt_cbor_map_finish(&entry, out);
	TMT_TRY(tmt_buffer_check(out, err));
	return tmt_overlay_suits_zt2(tmt_buffer_span(out), ENTRY_ATTRIBUTES - 1) ?
		       0 :
		       tmt_fail(err, EINVAL, "an overlay cannot describe the tensor");
}

/* Whether an object alone can describe the tensor. Other formats allow layouts and attributes that
 * would make a zTensor 2 reader refuse the whole file. */
static bool can_be_object(const struct tmt_tensor *tensor)
{
	struct tmt_error ignored;
	if (tmt_layout_check(tensor, &ignored) < 0 || !tmt_overlay_can_name(tensor->layout) ||
	    (tmt_cbor_count(tensor->attributes) > 0 &&
	     !tmt_overlay_suits_zt2(tensor->attributes, OBJECT_ATTRIBUTES)))
		return false;
	struct tmt_span name;
	TMT_FOR_CBOR_PAIRS(key, value, tensor->attributes)
		if (!tmt_cbor_text(key, &name) || !tmt_overlay_can_name(name))
			return false;
	return true;
}

static int check_name(struct tmt_span name, struct tmt_error *err)
{
	if (tmt_overlay_can_name(name))
		return 0;
	return tmt_fail(err, EINVAL, "an overlay cannot hold the name '%s'; rename it first",
			TMT_SHOW(name));
}

/* Whether an entry only repeats the base's tensor, as after renaming it and back. */
static bool is_as_in_base(const struct tmt_overlay *overlay, struct tmt_span key,
			  struct tmt_span entry)
{
	const struct tmt_tensor *original = tmt_overlay_find(overlay, key, 0);
	struct tmt_error ignored;
	TMT_BUFFER(unchanged);
	return original && describe(&unchanged, original, NULL, &ignored) == 0 &&
	       tmt_span_equal(tmt_buffer_span(&unchanged), entry);
}

static int add_tensor(struct tmt_overlay *overlay, const struct tmt_tensor *tensor,
		      struct tmt_error *err)
{
	TMT_TRY(check_name(tensor->key, err));
	if (has_tensor(overlay, tensor->key))
		return tmt_fail(err, EEXIST, "the model has a tensor '%s' already",
				TMT_SHOW(tensor->key));
	TMT_FOR_PARTS(part, tensor)
		if (!part->origin)
			TMT_TRY(check_name(part->name, err));
	OBJECT(own);
	struct tmt_tensor object;
	TMT_TRY(make_object(&own, tensor, &object, err));

	TMT_BUFFER(entry);
	if (object.part_count < tensor->part_count || own.patches.count > 0 ||
	    !can_be_object(tensor)) {
		TMT_TRY(describe(&entry, tensor, &own.patches, err));
		object.layout = TMT_SPAN(TMT_OVERLAY_PARTS_LAYOUT);
		object.attributes = TMT_NO_SPAN;
	}
	if (object.part_count > 0)
		TMT_TRY(tmt_manifest_add(overlay->manifest, &object, err));
	else if (is_as_in_base(overlay, tensor->key, tmt_buffer_span(&entry)))
		entry.len = 0;
	return set_entry(overlay, tensor->key, 0, entry.len ? tmt_buffer_span(&entry) : TMT_NO_SPAN,
			 err);
}

static uint64_t recorded_version(const struct tmt_overlay *overlay)
{
	uint64_t version = 0;
	tmt_cbor_uint(tmt_cbor_tree_get(tree_of(overlay), TMT_OVERLAY_PATH("version")), &version);
	return version;
}

/* Gives a new overlay the maps of its record. */
static int start_record(struct tmt_overlay *overlay, struct tmt_error *err)
{
	TMT_TRY(tmt_cbor_tree_set(tree_of(overlay), TMT_OVERLAY_PATH(TMT_OVERLAY_ENTRIES_KEY),
				  TMT_SPAN("\xa0"), err));
	return tmt_overlay_set_attributes(overlay, overlay->base_attributes, err);
}

/* This also raises the overlay's version to `version`, if it is lower. */
static int record_base(struct tmt_overlay *overlay, uint64_t version, struct tmt_error *err)
{
	TMT_BUFFER(item);
	tmt_cbor_add_uint(&item, tmt_max(version, recorded_version(overlay)));
	TMT_TRY(tmt_buffer_check(&item, err));
	TMT_TRY(tmt_cbor_tree_set(tree_of(overlay), TMT_OVERLAY_PATH("version"),
				  tmt_buffer_span(&item), err));
	item.len = 0;
	tmt_fingerprint_encode(&overlay->fingerprint, &item);
	TMT_TRY(tmt_buffer_check(&item, err));
	return tmt_cbor_tree_set(tree_of(overlay), TMT_OVERLAY_PATH("base"), tmt_buffer_span(&item),
				 err);
}

static bool has_patches(const struct tmt_tensor *tensor)
{
	for (size_t i = 0; tensor && i < tensor->part_count; i++)
		if (tmt_part_is_patched(&tensor->parts[i]))
			return true;
	return false;
}

/* A transaction as the store is to see it, in which patched tensors give way to their objects. */
struct stored_changes {
	struct tmt_transaction transaction; /* borrows all that it points to but its list */
	struct tmt_buffer objects;	    /* pointers, with a reference each */
};

static void stored_changes_free(struct stored_changes *stored)
{
	tmt_buffer_free(&stored->transaction.changes);
	TMT_FOR_ITEMS(struct tmt_tensor *, object, &stored->objects)
		tmt_tensor_unref(*object);
	tmt_buffer_free(&stored->objects);
}

static int replace_by_object(struct stored_changes *stored, const struct tmt_tensor **tensor,
			     struct tmt_error *err)
{
	OBJECT(own);
	struct tmt_tensor object;
	if (!has_patches(*tensor))
		return 0;
	TMT_TRY(make_object(&own, *tensor, &object, err));
	struct tmt_tensor **kept = tmt_buffer_extend(&stored->objects, sizeof(struct tmt_tensor *));
	return kept && (*tensor = *kept = tmt_tensor_copy(&object)) ? 0 : tmt_fail_memory(err);
}

static int list_stored_changes(struct stored_changes *stored,
			       const struct tmt_transaction *transaction, struct tmt_error *err)
{
	struct tmt_buffer *changes = &stored->transaction.changes;
	stored->transaction.attributes.map = transaction->attributes.map;
	tmt_buffer_add_span(changes, tmt_buffer_span(&transaction->changes));
	TMT_FOR_ITEMS(struct tmt_change, change, changes) {
		TMT_TRY(replace_by_object(stored, &change->before, err));
		TMT_TRY(replace_by_object(stored, &change->after, err));
	}
	return tmt_buffer_check(changes, err);
}

static const struct tmt_transaction no_changes;

/* Also records the base if that is due. */
static int commit_locked(struct tmt_overlay *overlay, const struct tmt_transaction *transaction,
			 struct tmt_error *err)
{
	struct tmt_fingerprint *base = &overlay->fingerprint;
	TMT_TRY(tmt_store_begin(overlay->store, err));
	if (recorded_version(overlay) == 0)
		TMT_TRY(start_record(overlay, err));
	TMT_FOR_ITEMS(struct tmt_change, change, &transaction->changes)
		if (change->before)
			TMT_TRY(remove_tensor(overlay, change->before, err));
	TMT_FOR_ITEMS(struct tmt_change, change, &transaction->changes)
		if (change->after)
			TMT_TRY(add_tensor(overlay, change->after, err));
	if (transaction->attributes.is_patch)
		TMT_TRY(tmt_overlay_patch_attributes(overlay, transaction->attributes.map, err));
	else if (transaction->attributes.map.bytes)
		TMT_TRY(tmt_overlay_set_attributes(overlay, transaction->attributes.map, err));
	TMT_TRY(tmt_status_table_apply(tmt_manifest_status(overlay->manifest), transaction, err));
	if (base->due == TMT_RECORD_AT_EDIT && !tmt_manifest_differs(overlay->manifest))
		return 0;
	TMT_CLEANUP(stored_changes_free) struct stored_changes stored = { 0 };
	TMT_TRY(list_stored_changes(&stored, transaction, err));
	if (stored.objects.len > 0 && recorded_version(overlay) < TMT_OVERLAY_VERSION_WITH_PATCHES)
		TMT_TRY(record_base(overlay, TMT_OVERLAY_VERSION_WITH_PATCHES, err));
	else if (base->due != TMT_RECORD_NEVER)
		TMT_TRY(record_base(overlay, TMT_OVERLAY_VERSION, err));
	/* A record pays only if the manifest is large, and is allowed only if the model is. Entries
	 * alone do not show that, since a renamed tensor has two. */
	size_t entries = tmt_min(
		tmt_cbor_tree_count(tree_of(overlay), TMT_OVERLAY_PATH(TMT_OVERLAY_ENTRIES_KEY)),
		TMT_ITEM_COUNT(&overlay->base, struct tmt_tensor));
	entries = tmt_max(entries, tmt_cbor_tree_count(tree_of(overlay), TMT_OVERLAY_PATH("set")));
	TMT_TRY(tmt_store_commit_edits(overlay->store, &stored.transaction,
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
	TMT_TRY(tmt_cbor_tree_open(tree_of(overlay), TMT_OVERLAY_PATH(TMT_OVERLAY_ENTRIES_KEY),
				   err));
	TMT_TRY(tmt_status_table_load(tmt_manifest_status(overlay->manifest), &overlay->status,
				      err));
	return overlay->fingerprint.due == TMT_RECORD_NOW ?
		       commit_locked(overlay, &no_changes, err) :
		       0;
}
