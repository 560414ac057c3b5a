#include "store/manifest.h"

#include "format/zt/history.h"
#include "model/attributes.h"

#include <search.h>

/* Encoded bytes, in the file's own manifest or in an allocation. */
struct encoded {
	struct tmt_span span;
	char *owned;
};

/* A CBOR map whose pairs can be changed one at a time. */
struct map {
	void *root; /* for tsearch(), in the order of deterministic CBOR */
	size_t count;
};

struct map_entry {
	struct map *map;       /* NULL for a key of the root */
	struct tmt_span key;   /* its bytes follow the entry */
	struct encoded value;  /* absent while the pair is removed */
	struct encoded before; /* what undoing restores, while `is_edited` */
	bool is_edited;
	struct map_entry *next_edited;
};

struct tmt_manifest {
	const struct tmt_zt_file *file;
	struct map objects, submap;
	const char *submap_outer, *submap_inner; /* NULL without a submap */
	uint64_t entry_bytes;			 /* a bound on the encoded size of all entries */
	struct map_entry attributes, history;
	struct tmt_status_table status;
	struct tmt_cbor_map other_keys; /* of the root map */
	struct map_entry *edited;	/* the list of tentative edits */
};

static int compare_entries(const void *left, const void *right)
{
	struct tmt_span a = ((const struct map_entry *)left)->key,
			b = ((const struct map_entry *)right)->key;
	return a.len != b.len ? tmt_order(a.len, b.len) : tmt_span_compare(a, b);
}

static struct map_entry *find(const struct map *map, struct tmt_span key)
{
	struct map_entry wanted = { .key = key };
	struct map_entry **found = tfind(&wanted, &map->root, compare_entries);
	return found ? *found : NULL;
}

static struct map_entry *find_or_insert(struct map *map, struct tmt_span key)
{
	TMT_AUTOFREE struct map_entry *entry = calloc(1, sizeof(*entry) + key.len);
	if (!entry)
		return NULL;
	entry->key = (struct tmt_span){ memcpy(entry + 1, key.bytes, key.len), key.len };
	entry->map = map;
	struct map_entry **found = tsearch(entry, &map->root, compare_entries);
	if (!found)
		return NULL;
	return *found == entry ? TMT_TAKE(entry) : *found;
}

static void set_value(struct tmt_manifest *manifest, struct map_entry *entry, struct encoded value)
{
	if (entry->map) {
		uint64_t key_bytes = TMT_CBOR_HEAD_MAX + entry->key.len;
		entry->map->count += (value.span.bytes != NULL);
		entry->map->count -= (entry->value.span.bytes != NULL);
		manifest->entry_bytes += value.span.bytes ? key_bytes : 0;
		manifest->entry_bytes -= entry->value.span.bytes ? key_bytes : 0;
	}
	manifest->entry_bytes += value.span.len - entry->value.span.len;
	entry->value = value;
}

static bool load(struct tmt_manifest *manifest, struct map *map, struct tmt_span encoded)
{
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(encoded);
	for (struct tmt_span key, object; tmt_attributes_next(&cursor, &key, &object);) {
		struct map_entry *entry = find_or_insert(map, key);
		if (!entry)
			return false;
		set_value(manifest, entry, (struct encoded){ object, NULL });
	}
	return true;
}

int tmt_manifest_new(const struct tmt_zt_file *file, struct tmt_manifest **out,
		     struct tmt_error *err)
{
	static const char *const keys[] = { "objects",
					    "attributes",
					    TMT_ZT_JOURNAL_KEY,
					    TMT_ZT_PADDING_KEY,
					    TMT_ZT_STATUS_KEY,
					    TMT_ZT_HISTORY_KEY,
					    NULL };
	struct tmt_span fields[TMT_COUNT(keys)];
	TMT_AUTOMANIFEST struct tmt_manifest *manifest = calloc(1, sizeof(*manifest));
	if (!manifest)
		return tmt_fail_memory(err);
	manifest->file = file;
	tmt_cbor_fields(file->manifest, keys, fields);
	tmt_cbor_map_copy_others(&manifest->other_keys, file->manifest, keys);
	set_value(manifest, &manifest->attributes, (struct encoded){ fields[1], NULL });
	set_value(manifest, &manifest->history, (struct encoded){ fields[5], NULL });

	if (manifest->other_keys.pairs.failed || !load(manifest, &manifest->objects, fields[0]))
		return tmt_fail_memory(err);
	*out = TMT_TAKE(manifest);
	return 0;
}

static void free_entry(void *item)
{
	free(((struct map_entry *)item)->value.owned);
	free(item);
}

void tmt_manifest_free(struct tmt_manifest *manifest)
{
	if (!manifest)
		return;
	tmt_manifest_undo(manifest);
	tdestroy(manifest->objects.root, free_entry);
	tdestroy(manifest->submap.root, free_entry);
	free(manifest->attributes.value.owned);
	free(manifest->history.value.owned);
	tmt_status_table_free(&manifest->status);
	tmt_cbor_map_free(&manifest->other_keys);
	free(manifest);
}

size_t tmt_manifest_count(const struct tmt_manifest *manifest)
{
	return manifest->objects.count;
}

static struct tmt_span get(const struct map *map, struct tmt_span key)
{
	const struct map_entry *entry = find(map, key);
	return entry ? entry->value.span : TMT_NO_SPAN;
}

bool tmt_manifest_has(const struct tmt_manifest *manifest, struct tmt_span key)
{
	return get(&manifest->objects, key).bytes;
}

struct tmt_span tmt_manifest_attributes(const struct tmt_manifest *manifest)
{
	return manifest->attributes.value.span;
}

uint64_t tmt_manifest_size_bound(const struct tmt_manifest *manifest)
{
	enum { ROOT_KEYS_AND_JOURNAL = 256 };
	return manifest->entry_bytes + manifest->other_keys.pairs.len +
	       tmt_status_table_size_bound(&manifest->status) + ROOT_KEYS_AND_JOURNAL;
}

/* Tentatively gives an entry a copy of `value`, or removes it if that is absent. `entry` is NULL if
 * there was no memory for it. */
static int edit(struct tmt_manifest *manifest, struct map_entry *entry, struct tmt_span value,
		struct tmt_error *err)
{
	if (!entry)
		return tmt_fail_memory(err);
	if (entry->is_edited) {
		free(entry->value.owned);
	} else {
		entry->before = entry->value;
		entry->is_edited = true;
		entry->next_edited = manifest->edited;
		manifest->edited = entry;
	}
	struct encoded copy = { .owned = value.bytes ? malloc(value.len) : NULL };
	if (copy.owned)
		copy.span =
			(struct tmt_span){ memcpy(copy.owned, value.bytes, value.len), value.len };
	set_value(manifest, entry, copy);
	return copy.owned || !value.bytes ? 0 : tmt_fail_memory(err);
}

int tmt_manifest_remove(struct tmt_manifest *manifest, struct tmt_span key, struct tmt_error *err)
{
	if (!tmt_manifest_has(manifest, key))
		return tmt_fail(err, ENOENT, "the container has no tensor '%s'", TMT_SHOW(key));
	return edit(manifest, find(&manifest->objects, key), TMT_NO_SPAN, err);
}

int tmt_manifest_add(struct tmt_manifest *manifest, const struct tmt_tensor *tensor,
		     struct tmt_error *err)
{
	if (tmt_manifest_has(manifest, tensor->key))
		return tmt_fail(err, EEXIST, "the container has a tensor '%s' already",
				TMT_SHOW(tensor->key));
	TMT_TRY(tmt_model_check_count(manifest->objects.count + 1, err));
	TMT_BUFFER(object);
	manifest->file->version->add_object(&object, tensor);
	TMT_TRY(tmt_buffer_check(&object, err));
	return edit(manifest, find_or_insert(&manifest->objects, tensor->key),
		    tmt_buffer_span(&object), err);
}

int tmt_manifest_set_attributes(struct tmt_manifest *manifest, struct tmt_span attributes,
				struct tmt_error *err)
{
	return edit(manifest, &manifest->attributes,
		    tmt_cbor_count(attributes) > 0 ? attributes : TMT_NO_SPAN, err);
}

int tmt_manifest_set_history(struct tmt_manifest *manifest, struct tmt_span link,
			     struct tmt_error *err)
{
	return edit(manifest, &manifest->history, link, err);
}

/* The map within the attributes whose place the submap takes. */
static struct tmt_span stored_submap(const struct tmt_manifest *manifest)
{
	if (!manifest->submap_outer)
		return TMT_NO_SPAN;
	return tmt_cbor_get(tmt_cbor_get(manifest->attributes.value.span, manifest->submap_outer),
			    manifest->submap_inner);
}

int tmt_manifest_open_submap(struct tmt_manifest *manifest, const char *outer, const char *inner,
			     struct tmt_error *err)
{
	manifest->submap_outer = outer;
	manifest->submap_inner = inner;
	return load(manifest, &manifest->submap, stored_submap(manifest)) ? 0 :
									    tmt_fail_memory(err);
}

size_t tmt_manifest_submap_count(const struct tmt_manifest *manifest)
{
	return manifest->submap.count;
}

struct tmt_span tmt_manifest_submap_get(const struct tmt_manifest *manifest, struct tmt_span key)
{
	return get(&manifest->submap, key);
}

int tmt_manifest_submap_set(struct tmt_manifest *manifest, struct tmt_span key,
			    struct tmt_span value, struct tmt_error *err)
{
	return edit(manifest, find_or_insert(&manifest->submap, key), value, err);
}

struct tmt_status_table *tmt_manifest_status(struct tmt_manifest *manifest)
{
	return &manifest->status;
}

bool tmt_manifest_differs(const struct tmt_manifest *manifest)
{
	for (const struct map_entry *entry = manifest->edited; entry; entry = entry->next_edited)
		if (!tmt_span_equal(entry->before.span, entry->value.span))
			return true;
	return tmt_status_table_has_tentative_edits(&manifest->status);
}

static void end_edits(struct tmt_manifest *manifest, bool keep)
{
	while (manifest->edited) {
		struct map_entry *entry = manifest->edited;
		manifest->edited = entry->next_edited;
		entry->is_edited = false;
		free(keep ? entry->before.owned : entry->value.owned);
		if (!keep)
			set_value(manifest, entry, entry->before);
		if (!entry->value.span.bytes && entry->map) {
			tdelete(entry, &entry->map->root, compare_entries);
			free(entry);
		}
	}
}

void tmt_manifest_keep(struct tmt_manifest *manifest)
{
	end_edits(manifest, true);
	tmt_status_table_keep(&manifest->status);
}

void tmt_manifest_undo(struct tmt_manifest *manifest)
{
	end_edits(manifest, false);
	tmt_status_table_undo(&manifest->status);
}

static void add_entry(const void *node, VISIT visit, void *out)
{
	const struct map_entry *entry = *(struct map_entry *const *)node;
	if ((visit == postorder || visit == leaf) && entry->value.span.bytes) {
		tmt_cbor_add_text(out, entry->key);
		tmt_buffer_add_span(out, entry->value.span);
	}
}

static void add_map(const struct map *map, struct tmt_buffer *out)
{
	tmt_cbor_add_head(out, TMT_CBOR_MAP, map->count);
	twalk_r(map->root, add_entry, out);
}

static void add_attributes(const struct tmt_manifest *manifest, struct tmt_buffer *out)
{
	struct tmt_span rest = manifest->attributes.value.span;
	struct tmt_span submap = stored_submap(manifest);
	if (submap.bytes) {
		size_t before = (size_t)(submap.bytes - rest.bytes);
		tmt_buffer_add(out, rest.bytes, before);
		add_map(&manifest->submap, out);
		rest = tmt_span_after(rest, before + submap.len);
	}
	tmt_buffer_add_span(out, rest);
}

/* The root map with its keys in order, and null for the values that may be large. */
static void add_skeleton(const struct tmt_manifest *manifest, const struct tmt_zt_journal *journal,
			 struct tmt_buffer *out)
{
	TMT_CBOR_MAP(root);
	tmt_buffer_add_span(&root.pairs, tmt_buffer_span(&manifest->other_keys.pairs));
	root.count = manifest->other_keys.count;
	tmt_buffer_add_byte(tmt_cbor_map_key(&root, TMT_SPAN("objects")), TMT_CBOR_NULL);
	if (manifest->attributes.value.span.bytes)
		tmt_buffer_add_byte(tmt_cbor_map_key(&root, TMT_SPAN("attributes")), TMT_CBOR_NULL);
	if (manifest->status.is_in_use)
		tmt_buffer_add_byte(tmt_cbor_map_key(&root, TMT_SPAN(TMT_ZT_STATUS_KEY)),
				    TMT_CBOR_NULL);
	if (manifest->history.value.span.bytes)
		tmt_buffer_add_span(tmt_cbor_map_key(&root, TMT_SPAN(TMT_ZT_HISTORY_KEY)),
				    manifest->history.value.span);
	if (journal)
		tmt_zt_journal_add(tmt_cbor_map_key(&root, TMT_SPAN(TMT_ZT_JOURNAL_KEY)), journal);
	tmt_cbor_map_finish(&root, out);
}

/* Where a value lies in a buffer that may still move. */
struct place {
	size_t start, len;
};

static void add_status(struct tmt_manifest *manifest, struct place objects, struct place attributes,
		       struct tmt_buffer *out)
{
	if (out->failed)
		return;
	uint64_t seal = tmt_zt_status_seal(
		(struct tmt_span){ out->bytes + objects.start, objects.len },
		(struct tmt_span){ out->bytes + attributes.start, attributes.len });
	tmt_status_table_encode(&manifest->status, seal, out);
}

int tmt_manifest_encode(struct tmt_manifest *manifest, const struct tmt_zt_journal *journal,
			struct tmt_buffer *out, struct tmt_error *err)
{
	static const uint8_t empty_padding[TMT_CBOR_HEAD_MAX] = { TMT_CBOR_BYTES << 5 | 27 };
	bool is_padded = journal && manifest->file->version->manifest_meets_footer;
	TMT_BUFFER(skeleton);
	add_skeleton(manifest, is_padded ? NULL : journal, &skeleton);
	/* Reserve the room at once, since a buffer that grows by steps would overshoot. */
	if (skeleton.failed || !tmt_buffer_extend(out, tmt_manifest_size_bound(manifest)))
		return tmt_fail_memory(err);
	out->len = 0;

	size_t journal_end = 0;
	tmt_cbor_add_head(out, TMT_CBOR_MAP,
			  tmt_cbor_count(tmt_buffer_span(&skeleton)) + (is_padded ? 2 : 0));
	/* A 1.2 trailer has no hash, so only the journal's checksum shows a torn manifest. It comes
	 * first, so that it is found in any mixture of two manifests' sectors. Further back, a
	 * string whose length is the other manifest's could swallow its key. */
	if (is_padded) {
		tmt_cbor_add_text(out, TMT_SPAN(TMT_ZT_JOURNAL_KEY));
		tmt_zt_journal_add(out, journal);
		journal_end = out->len;
	}
	/* Shorter keys come first, so the status follows the two values that it seals. */
	struct place objects = { 0 }, attributes = { 0 };
	TMT_FOR_CBOR_PAIRS(key, value, tmt_buffer_span(&skeleton)) {
		tmt_buffer_add_span(out, key);
		size_t start = out->len;
		if (tmt_cbor_text_is(key, "objects")) {
			add_map(&manifest->objects, out);
			objects = (struct place){ start, out->len - start };
		} else if (tmt_cbor_text_is(key, "attributes")) {
			add_attributes(manifest, out);
			attributes = (struct place){ start, out->len - start };
		} else if (tmt_cbor_text_is(key, TMT_ZT_STATUS_KEY)) {
			add_status(manifest, objects, attributes, out);
		} else {
			tmt_buffer_add_span(out, value);
		}
		if (tmt_cbor_text_is(key, TMT_ZT_JOURNAL_KEY))
			journal_end = out->len;
	}
	if (is_padded)
		tmt_cbor_add_text(out, TMT_SPAN(TMT_ZT_PADDING_KEY));
	if (journal)
		tmt_zt_journal_seal(out, journal_end);
	if (is_padded)
		tmt_buffer_add(out, empty_padding, sizeof(empty_padding));
	return tmt_buffer_check(out, err);
}
