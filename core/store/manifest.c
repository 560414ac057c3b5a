#include "store/manifest.h"

#include "model/attributes.h"

#include <search.h>

/* Encoded bytes, in the file's own manifest or in an allocation. */
struct encoded {
	struct tmt_span span;
	char *owned;
};

struct entries {
	void *root; /* for tsearch(), in the order of deterministic CBOR */
	size_t count;
};

struct object_entry {
	struct entries *among; /* NULL for the attributes */
	struct tmt_span key;   /* its bytes follow the entry */
	struct encoded object; /* absent while the tensor is removed */
	struct encoded before; /* while `is_edited` */
	bool is_edited;
	struct object_entry *next_edited;
};

struct tmt_manifest {
	const struct tmt_zt_file *file;
	struct entries objects, notes;
	bool keeps_notes;
	uint64_t entry_bytes;
	struct object_entry attributes;
	struct tmt_cbor_map other_keys;
	struct object_entry *edited;
};

static int compare_entries(const void *left, const void *right)
{
	struct tmt_span a = ((const struct object_entry *)left)->key,
			b = ((const struct object_entry *)right)->key;
	return a.len != b.len ? tmt_order(a.len, b.len) : tmt_span_compare(a, b);
}

static struct object_entry *find(const struct entries *entries, struct tmt_span key)
{
	struct object_entry wanted = { .key = key };
	struct object_entry **found = tfind(&wanted, &entries->root, compare_entries);
	return found ? *found : NULL;
}

static struct object_entry *find_or_insert(struct entries *entries, struct tmt_span key)
{
	TMT_AUTOFREE struct object_entry *entry = calloc(1, sizeof(*entry) + key.len);
	if (!entry)
		return NULL;
	entry->key = (struct tmt_span){ memcpy(entry + 1, key.bytes, key.len), key.len };
	entry->among = entries;
	struct object_entry **found = tsearch(entry, &entries->root, compare_entries);
	if (!found)
		return NULL;
	return *found == entry ? TMT_TAKE(entry) : *found;
}

static void set_object(struct tmt_manifest *manifest, struct object_entry *entry,
		       struct encoded object)
{
	if (entry->among) {
		uint64_t key_bytes = TMT_CBOR_HEAD_MAX + entry->key.len;
		entry->among->count += (object.span.bytes != NULL);
		entry->among->count -= (entry->object.span.bytes != NULL);
		manifest->entry_bytes += object.span.bytes ? key_bytes : 0;
		manifest->entry_bytes -= entry->object.span.bytes ? key_bytes : 0;
	}
	manifest->entry_bytes += object.span.len - entry->object.span.len;
	entry->object = object;
}

static bool load(struct tmt_manifest *manifest, struct entries *entries, struct tmt_span map)
{
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(map);
	for (struct tmt_span key, object; tmt_attributes_next(&cursor, &key, &object);) {
		struct object_entry *entry = find_or_insert(entries, key);
		if (!entry)
			return false;
		set_object(manifest, entry, (struct encoded){ object, NULL });
	}
	return true;
}

int tmt_manifest_new(const struct tmt_zt_file *file, struct tmt_manifest **out,
		     struct tmt_error *err)
{
	static const char *const keys[] = { "objects", "attributes", TMT_ZT_JOURNAL_KEY,
					    TMT_ZT_PADDING_KEY, NULL };
	struct tmt_span fields[TMT_COUNT(keys)];
	struct tmt_manifest *manifest = calloc(1, sizeof(*manifest));
	if (!manifest)
		return tmt_fail_memory(err);
	manifest->file = file;
	tmt_cbor_fields(file->manifest, keys, fields);
	tmt_cbor_map_copy_others(&manifest->other_keys, file->manifest, keys);
	set_object(manifest, &manifest->attributes, (struct encoded){ fields[1], NULL });

	if (manifest->other_keys.pairs.failed || !load(manifest, &manifest->objects, fields[0])) {
		tmt_manifest_free(manifest);
		return tmt_fail_memory(err);
	}
	*out = manifest;
	return 0;
}

static void free_entry(void *item)
{
	free(((struct object_entry *)item)->object.owned);
	free(item);
}

void tmt_manifest_free(struct tmt_manifest *manifest)
{
	if (!manifest)
		return;
	tmt_manifest_undo(manifest);
	tdestroy(manifest->objects.root, free_entry);
	tdestroy(manifest->notes.root, free_entry);
	free(manifest->attributes.object.owned);
	tmt_cbor_map_free(&manifest->other_keys);
	free(manifest);
}

size_t tmt_manifest_count(const struct tmt_manifest *manifest)
{
	return manifest->objects.count;
}

bool tmt_manifest_has(const struct tmt_manifest *manifest, struct tmt_span key)
{
	const struct object_entry *entry = find(&manifest->objects, key);
	return entry && entry->object.span.bytes;
}

struct tmt_span tmt_manifest_attributes(const struct tmt_manifest *manifest)
{
	return manifest->attributes.object.span;
}

uint64_t tmt_manifest_size_bound(const struct tmt_manifest *manifest)
{
	enum { ROOT_KEYS_AND_JOURNAL = 256 };
	return manifest->entry_bytes + manifest->other_keys.pairs.len + ROOT_KEYS_AND_JOURNAL;
}

static void edit(struct tmt_manifest *manifest, struct object_entry *entry, struct encoded object)
{
	if (entry->is_edited) {
		free(entry->object.owned);
	} else {
		entry->before = entry->object;
		entry->is_edited = true;
		entry->next_edited = manifest->edited;
		manifest->edited = entry;
	}
	set_object(manifest, entry, object);
}

static struct encoded copy_of(struct tmt_span span)
{
	char *owned = malloc(span.len);
	if (!owned)
		return (struct encoded){ 0 };
	return (struct encoded){ { memcpy(owned, span.bytes, span.len), span.len }, owned };
}

int tmt_manifest_remove(struct tmt_manifest *manifest, struct tmt_span key, struct tmt_error *err)
{
	if (!tmt_manifest_has(manifest, key))
		return tmt_fail(err, ENOENT, "the container has no tensor '%s'", TMT_SHOW(key));
	edit(manifest, find(&manifest->objects, key), (struct encoded){ 0 });
	return 0;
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
	struct object_entry *entry = find_or_insert(&manifest->objects, tensor->key);
	if (!entry)
		return tmt_fail_memory(err);
	edit(manifest, entry, copy_of(tmt_buffer_span(&object)));
	return entry->object.owned ? 0 : tmt_fail_memory(err);
}

int tmt_manifest_set_attributes(struct tmt_manifest *manifest, struct tmt_span attributes,
				struct tmt_error *err)
{
	bool is_empty = tmt_cbor_count(attributes) == 0;
	edit(manifest, &manifest->attributes,
	     is_empty ? (struct encoded){ 0 } : copy_of(attributes));
	return is_empty || manifest->attributes.object.owned ? 0 : tmt_fail_memory(err);
}

static struct tmt_span notes_within(const struct tmt_manifest *manifest)
{
	return tmt_cbor_get(tmt_cbor_get(manifest->attributes.object.span, TMT_OVERLAY_KEY),
			    TMT_OVERLAY_NOTES_KEY);
}

int tmt_manifest_keep_notes(struct tmt_manifest *manifest, struct tmt_error *err)
{
	manifest->keeps_notes = true;
	return load(manifest, &manifest->notes, notes_within(manifest)) ? 0 : tmt_fail_memory(err);
}

size_t tmt_manifest_note_count(const struct tmt_manifest *manifest)
{
	return manifest->notes.count;
}

struct tmt_span tmt_manifest_note(const struct tmt_manifest *manifest, struct tmt_span key)
{
	const struct object_entry *entry = find(&manifest->notes, key);
	return entry ? entry->object.span : TMT_NO_SPAN;
}

int tmt_manifest_set_note(struct tmt_manifest *manifest, struct tmt_span key, struct tmt_span note,
			  struct tmt_error *err)
{
	struct object_entry *entry = find_or_insert(&manifest->notes, key);
	if (!entry)
		return tmt_fail_memory(err);
	edit(manifest, entry, note.bytes ? copy_of(note) : (struct encoded){ 0 });
	return !note.bytes || entry->object.owned ? 0 : tmt_fail_memory(err);
}

bool tmt_manifest_differs(const struct tmt_manifest *manifest)
{
	for (const struct object_entry *entry = manifest->edited; entry; entry = entry->next_edited)
		if (!tmt_span_equal(entry->before.span, entry->object.span))
			return true;
	return false;
}

static void settle(struct tmt_manifest *manifest, bool keep)
{
	while (manifest->edited) {
		struct object_entry *entry = manifest->edited;
		manifest->edited = entry->next_edited;
		entry->is_edited = false;
		free(keep ? entry->before.owned : entry->object.owned);
		if (!keep)
			set_object(manifest, entry, entry->before);
		if (!entry->object.span.bytes && entry->among) {
			tdelete(entry, &entry->among->root, compare_entries);
			free(entry);
		}
	}
}

void tmt_manifest_keep(struct tmt_manifest *manifest)
{
	settle(manifest, true);
}

void tmt_manifest_undo(struct tmt_manifest *manifest)
{
	settle(manifest, false);
}

static void render_entry(const void *node, VISIT visit, void *out)
{
	const struct object_entry *entry = *(struct object_entry *const *)node;
	if ((visit == postorder || visit == leaf) && entry->object.span.bytes) {
		tmt_cbor_add_text(out, entry->key);
		tmt_buffer_add_span(out, entry->object.span);
	}
}

static void render_entries(const struct entries *entries, struct tmt_buffer *out)
{
	tmt_cbor_add_head(out, TMT_CBOR_MAP, entries->count);
	twalk_r(entries->root, render_entry, out);
}

static void render_attributes(const struct tmt_manifest *manifest, struct tmt_buffer *out)
{
	struct tmt_span rest = manifest->attributes.object.span;
	struct tmt_span notes = manifest->keeps_notes ? notes_within(manifest) : TMT_NO_SPAN;
	if (notes.bytes) {
		size_t before = (size_t)(notes.bytes - rest.bytes);
		tmt_buffer_add(out, rest.bytes, before);
		render_entries(&manifest->notes, out);
		rest = tmt_span_after(rest, before + notes.len);
	}
	tmt_buffer_add_span(out, rest);
}

/* The root map with its keys in order, and null for the values that may be large. */
static void render_skeleton(const struct tmt_manifest *manifest,
			    const struct tmt_zt_journal *journal, struct tmt_buffer *out)
{
	TMT_CBOR_MAP(root);
	tmt_buffer_add_span(&root.pairs, tmt_buffer_span(&manifest->other_keys.pairs));
	root.count = manifest->other_keys.count;
	tmt_buffer_add_byte(tmt_cbor_map_key(&root, TMT_SPAN("objects")), TMT_CBOR_NULL);
	if (manifest->attributes.object.span.bytes)
		tmt_buffer_add_byte(tmt_cbor_map_key(&root, TMT_SPAN("attributes")), TMT_CBOR_NULL);
	if (journal)
		tmt_zt_journal_add(tmt_cbor_map_key(&root, TMT_SPAN(TMT_ZT_JOURNAL_KEY)), journal);
	tmt_cbor_map_finish(&root, out);
}

void tmt_manifest_render(const struct tmt_manifest *manifest, const struct tmt_zt_journal *journal,
			 struct tmt_buffer *out)
{
	static const uint8_t empty_padding[TMT_CBOR_HEAD_MAX] = { TMT_CBOR_BYTES << 5 | 27 };
	bool is_padded = journal && manifest->file->version->manifest_meets_footer;
	TMT_BUFFER(skeleton);
	render_skeleton(manifest, is_padded ? NULL : journal, &skeleton);
	out->failed |= skeleton.failed;
	/* Allocates once, and no more than is needed. */
	if (!tmt_buffer_extend(out, tmt_manifest_size_bound(manifest)))
		return;
	out->len = 0;

	size_t journal_end = 0;
	tmt_cbor_add_head(out, TMT_CBOR_MAP,
			  tmt_cbor_count(tmt_buffer_span(&skeleton)) + (is_padded ? 2 : 0));
	/* A 1.2 trailer has no hash, so the journal's checksum must be found in any mixture of two
	 * manifests' sectors. Further back, a string of another length could swallow its key. */
	if (is_padded) {
		tmt_cbor_add_text(out, TMT_SPAN(TMT_ZT_JOURNAL_KEY));
		tmt_zt_journal_add(out, journal);
		journal_end = out->len;
	}
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(tmt_buffer_span(&skeleton));
	for (struct tmt_span key, value; tmt_cbor_next_pair(&cursor, &key, &value);) {
		tmt_buffer_add_span(out, key);
		if (tmt_cbor_text_is(key, "objects")) {
			render_entries(&manifest->objects, out);
		} else if (tmt_cbor_text_is(key, "attributes")) {
			render_attributes(manifest, out);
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
}
