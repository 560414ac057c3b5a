/* Writing an overlay. All of its state is in the manifest, so undoing an edit there undoes it here.
 */
#include "model/attributes.h"
#include "model/layout.h"
#include "store/overlay/overlay.h"

/* How deep in the manifest these maps lie, of the 32 levels that zTensor 2 allows. */
enum { DEEPEST = 32, OBJECT_ATTRIBUTES = 3, CHANGED_ATTRIBUTES = 3, NOTE_ATTRIBUTES = 5 };

static struct tmt_span note_of(const struct tmt_manifest *manifest, struct tmt_span key,
			       uint64_t occurrence, struct tmt_buffer *scratch)
{
	scratch->len = 0;
	tmt_overlay_add_note_key(scratch, key, occurrence);
	return tmt_manifest_note(manifest, tmt_buffer_span(scratch));
}

static int set_note(struct tmt_manifest *manifest, struct tmt_span key, uint64_t occurrence,
		    struct tmt_span note, struct tmt_error *err)
{
	TMT_BUFFER(note_key);
	tmt_overlay_add_note_key(&note_key, key, occurrence);
	TMT_TRY(tmt_buffer_check(&note_key, err));
	return tmt_manifest_set_note(manifest, tmt_buffer_span(&note_key), note, err);
}

/* Without memory to find out, a name counts as taken. */
bool tmt_overlay_has(const struct tmt_overlay *delta, const struct tmt_manifest *manifest,
		     struct tmt_span key)
{
	TMT_BUFFER(scratch);
	if (tmt_manifest_has(manifest, key) ||
	    tmt_cbor_kind(note_of(manifest, key, 0, &scratch)) == TMT_CBOR_MAP)
		return true;
	for (uint64_t occurrence = 0; tmt_overlay_find(delta, key, occurrence); occurrence++)
		if (!note_of(manifest, key, occurrence, &scratch).bytes)
			return true;
	return scratch.failed;
}

int tmt_overlay_remove(const struct tmt_overlay *delta, struct tmt_manifest *manifest,
		       const struct tmt_tensor *tensor, struct tmt_error *err)
{
	static const char null = (char)TMT_CBOR_NULL;
	TMT_BUFFER(scratch);
	/* A tensor keeps its occurrence when it is renamed, though it then means nothing. */
	uint64_t occurrence = tensor->occurrence;
	if (!tmt_overlay_find(delta, tensor->key, occurrence) ||
	    note_of(manifest, tensor->key, occurrence, &scratch).bytes)
		occurrence = 0;
	TMT_TRY(tmt_buffer_check(&scratch, err));
	if (occurrence == 0 && tmt_manifest_has(manifest, tensor->key))
		TMT_TRY(tmt_manifest_remove(manifest, tensor->key, err));
	bool hides_base = tmt_overlay_find(delta, tensor->key, occurrence);
	return set_note(manifest, tensor->key, occurrence,
			hides_base ? (struct tmt_span){ &null, 1 } : TMT_NO_SPAN, err);
}

static bool suits_zt2(struct tmt_span map, unsigned depth)
{
	struct tmt_error ignored;
	return tmt_cbor_check(map,
			      (struct tmt_cbor_rules){ .deterministic = true,
						       .max_depth = DEEPEST - depth },
			      &ignored) == 0;
}

/* Adds a map as it is if zTensor 2 allows that, and else in a byte string. */
static int add_map(struct tmt_buffer *out, struct tmt_span map, unsigned depth,
		   struct tmt_error *err)
{
	TMT_BUFFER(normal);
	tmt_cbor_normalize(&normal, map, true);
	TMT_TRY(tmt_buffer_check(&normal, err));
	map = tmt_buffer_span(&normal);
	if (!suits_zt2(map, depth)) {
		if (tmt_cbor_check(map, (struct tmt_cbor_rules){ .max_depth = TMT_MAX_NESTING },
				   err) != 0)
			return tmt_fail_in(err, -EINVAL, "an overlay cannot hold the attributes");
		tmt_cbor_add_head(out, TMT_CBOR_BYTES, map.len);
	}
	tmt_buffer_add_span(out, map);
	return 0;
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

static int describe(struct tmt_buffer *out, const struct tmt_tensor *tensor, struct tmt_error *err)
{
	TMT_CBOR_MAP(parts);
	TMT_CBOR_MAP(note);
	for (size_t i = 0; i < tensor->part_count; i++)
		if (tensor->parts[i].origin)
			add_borrowed_part(tmt_cbor_map_key(&parts, tensor->parts[i].name),
					  &tensor->parts[i]);
	tmt_cbor_map_finish(&parts, tmt_cbor_map_key(&note, TMT_SPAN("parts")));
	tmt_cbor_add_text(tmt_cbor_map_key(&note, TMT_SPAN("layout")), tensor->layout);
	struct tmt_buffer *shape = tmt_cbor_map_key(&note, TMT_SPAN("shape"));
	tmt_cbor_add_head(shape, TMT_CBOR_ARRAY, tensor->rank);
	for (size_t i = 0; i < tensor->rank; i++)
		tmt_cbor_add_uint(shape, tensor->shape[i]);
	if (tmt_cbor_count(tensor->attributes) > 0)
		TMT_TRY(add_map(tmt_cbor_map_key(&note, TMT_SPAN("attributes")), tensor->attributes,
				NOTE_ATTRIBUTES, err));
	tmt_cbor_map_finish(&note, out);
	TMT_TRY(tmt_buffer_check(out, err));
	return suits_zt2(tmt_buffer_span(out), NOTE_ATTRIBUTES - 1) ?
		       0 :
		       tmt_fail(err, EINVAL, "an overlay cannot describe the tensor");
}

/* Other formats allow what would make zTensor 2 refuse the whole file. */
static bool can_be_object(const struct tmt_tensor *tensor)
{
	struct tmt_error ignored;
	if (tmt_layout_check(tensor, &ignored) < 0 || !tmt_overlay_can_name(tensor->layout) ||
	    (tmt_cbor_count(tensor->attributes) > 0 &&
	     !suits_zt2(tensor->attributes, OBJECT_ATTRIBUTES)))
		return false;
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(tensor->attributes);
	for (struct tmt_span key, value, name; tmt_cbor_next_pair(&cursor, &key, &value);)
		if (!tmt_cbor_text(key, &name) || !tmt_overlay_can_name(name))
			return false;
	return true;
}

static int check_name(struct tmt_span name, struct tmt_error *err)
{
	return tmt_overlay_can_name(name) ?
		       0 :
		       tmt_fail(err, EINVAL,
				"an overlay cannot hold the name '%s'; rename it first",
				TMT_SHOW(name));
}

/* So that renaming a tensor and back leaves nothing behind. */
static bool is_as_in_base(const struct tmt_overlay *delta, struct tmt_span key,
			  struct tmt_span note)
{
	const struct tmt_tensor *original = tmt_overlay_find(delta, key, 0);
	struct tmt_error ignored;
	TMT_BUFFER(unchanged);
	return original && describe(&unchanged, original, &ignored) == 0 &&
	       tmt_span_equal(tmt_buffer_span(&unchanged), note);
}

int tmt_overlay_add(const struct tmt_overlay *delta, struct tmt_manifest *manifest,
		    const struct tmt_tensor *tensor, struct tmt_error *err)
{
	TMT_TRY(check_name(tensor->key, err));
	if (tmt_overlay_has(delta, manifest, tensor->key))
		return tmt_fail(err, EEXIST, "the model has a tensor '%s' already",
				TMT_SHOW(tensor->key));
	TMT_BUFFER(own);
	for (size_t i = 0; i < tensor->part_count; i++)
		if (!tensor->parts[i].origin) {
			TMT_TRY(check_name(tensor->parts[i].name, err));
			tmt_buffer_add(&own, &tensor->parts[i], sizeof(struct tmt_part));
		}
	TMT_TRY(tmt_buffer_check(&own, err));

	struct tmt_tensor object = *tensor;
	object.native_layout = TMT_NO_SPAN;
	object.parts = TMT_ITEMS(&own, struct tmt_part);
	object.part_count = TMT_ITEM_COUNT(&own, struct tmt_part);
	TMT_BUFFER(note);
	if (object.part_count < tensor->part_count || !can_be_object(tensor)) {
		TMT_TRY(describe(&note, tensor, err));
		object.layout = TMT_SPAN(TMT_OVERLAY_PARTS_LAYOUT);
		object.attributes = TMT_NO_SPAN;
	}
	if (object.part_count > 0)
		TMT_TRY(tmt_manifest_add(manifest, &object, err));
	else if (is_as_in_base(delta, tensor->key, tmt_buffer_span(&note)))
		note.len = 0;
	return set_note(manifest, tensor->key, 0, note.len ? tmt_buffer_span(&note) : TMT_NO_SPAN,
			err);
}

/* Puts under `key` what `these` have that `those` have not: other values, or with `only_keys` other
 * keys. */
static int add_difference(struct tmt_cbor_map *record, struct tmt_span key, struct tmt_span these,
			  struct tmt_span those, bool only_keys, struct tmt_error *err)
{
	TMT_ATTRIBUTE_INDEX(ours);
	TMT_ATTRIBUTE_INDEX(theirs);
	TMT_CBOR_MAP(map);
	TMT_BUFFER(finished);
	TMT_TRY(tmt_attribute_index_build(&ours, these, err));
	TMT_TRY(tmt_attribute_index_build(&theirs, those, err));
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(these);
	for (struct tmt_span name, value; tmt_attributes_next(&cursor, &name, &value);) {
		struct tmt_span other = tmt_attribute_index_get(&theirs, name);
		value = tmt_attribute_index_get(&ours, name);
		if (only_keys && !other.bytes)
			tmt_buffer_add_byte(tmt_cbor_map_key(&map, name), TMT_CBOR_NULL);
		else if (!only_keys && !tmt_span_equal(value, other))
			tmt_buffer_add_span(tmt_cbor_map_key(&map, name), value);
	}
	tmt_cbor_map_finish(&map, &finished);
	TMT_TRY(tmt_buffer_check(&finished, err));
	return add_map(tmt_cbor_map_key(record, key), tmt_buffer_span(&finished),
		       CHANGED_ATTRIBUTES, err);
}

/* Starts from the record as it is. The manifest puts the notes in place of the empty map. */
static void copy_record(struct tmt_cbor_map *record, const struct tmt_manifest *manifest)
{
	tmt_cbor_map_copy_others(record,
				 tmt_cbor_get(tmt_manifest_attributes(manifest), TMT_OVERLAY_KEY),
				 (const char *const[]){ TMT_OVERLAY_NOTES_KEY, NULL });
	tmt_cbor_add_head(tmt_cbor_map_key(record, TMT_SPAN(TMT_OVERLAY_NOTES_KEY)), TMT_CBOR_MAP,
			  0);
}

static int set_record(struct tmt_manifest *manifest, const struct tmt_cbor_map *record,
		      struct tmt_error *err)
{
	TMT_BUFFER(encoded);
	TMT_BUFFER(all);
	tmt_cbor_map_finish(record, &encoded);
	TMT_TRY(tmt_buffer_check(&encoded, err));
	tmt_attributes_with(&all, tmt_manifest_attributes(manifest), TMT_SPAN(TMT_OVERLAY_KEY),
			    tmt_buffer_span(&encoded));
	TMT_TRY(tmt_buffer_check(&all, err));
	return tmt_manifest_set_attributes(manifest, tmt_buffer_span(&all), err);
}

int tmt_overlay_set_attributes(const struct tmt_overlay *delta, struct tmt_manifest *manifest,
			       struct tmt_span attributes, struct tmt_error *err)
{
	TMT_CBOR_MAP(record);
	copy_record(&record, manifest);
	TMT_TRY(add_difference(&record, TMT_SPAN("set"), attributes, delta->base_attributes, false,
			       err));
	TMT_TRY(add_difference(&record, TMT_SPAN("unset"), delta->base_attributes, attributes, true,
			       err));
	return set_record(manifest, &record, err);
}

int tmt_overlay_record_base(const struct tmt_overlay *delta, struct tmt_manifest *manifest,
			    struct tmt_error *err)
{
	if (!tmt_manifest_attributes(manifest).bytes)
		TMT_TRY(tmt_overlay_set_attributes(delta, manifest, delta->base_attributes, err));
	TMT_CBOR_MAP(record);
	copy_record(&record, manifest);
	tmt_cbor_add_uint(tmt_cbor_map_key(&record, TMT_SPAN("version")), TMT_OVERLAY_VERSION);
	tmt_fingerprint_encode(&delta->fingerprint, tmt_cbor_map_key(&record, TMT_SPAN("base")));
	return set_record(manifest, &record, err);
}
