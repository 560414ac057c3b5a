/* Reads an overlay's record, and merges its changes with the base's model. */
#include "base/log.h"
#include "model/expression/patched.h"
#include "model/layout.h"
#include "model/side_file.h"
#include "overlay/record.h"

void tmt_overlay_free(struct tmt_overlay *overlay)
{
	tmt_buffer_free(&overlay->base);
	tmt_buffer_free(&overlay->by_name);
	tmt_buffer_free(&overlay->records);
	tmt_arena_free(&overlay->arena);
	tmt_buffer_free(&overlay->fingerprint.samples);
}

bool tmt_overlay_can_name(struct tmt_span name)
{
	return name.len > 0 && name.len <= tmt_zt2.max_name && !tmt_span_has(name, '\0') &&
	       tmt_utf8_valid(name);
}

struct tmt_span tmt_overlay_entry_key(struct tmt_buffer *out, struct tmt_span key,
				      uint64_t occurrence)
{
	out->len = 0;
	if (occurrence == 0 && tmt_overlay_can_name(key)) {
		tmt_buffer_add_byte(out, '=');
		tmt_buffer_add_span(out, key);
	} else {
		tmt_buffer_printf(out, "#%" PRIu64 ":", occurrence);
		for (size_t i = 0; i < key.len; i++)
			tmt_buffer_printf(out, "%02x", (uint8_t)key.bytes[i]);
	}
	return tmt_buffer_span(out);
}

static int compare_keys(const void *left, const void *right)
{
	const struct tmt_tensor *a = *(struct tmt_tensor *const *)left,
				*b = *(struct tmt_tensor *const *)right;
	return tmt_span_compare(a->key, b->key) ?: tmt_order(a->occurrence, b->occurrence);
}

static const struct tmt_tensor *find_in(const struct tmt_buffer *sorted, struct tmt_span key,
					uint64_t occurrence)
{
	const struct tmt_tensor *wanted =
		&(struct tmt_tensor){ .key = key, .occurrence = occurrence };
	size_t count = TMT_ITEM_COUNT(sorted, struct tmt_tensor *);
	struct tmt_tensor **found = count ? bsearch(&wanted, sorted->bytes, count,
						    sizeof(struct tmt_tensor *), compare_keys) :
					    NULL;
	return found ? *found : NULL;
}

const struct tmt_tensor *tmt_overlay_find(const struct tmt_overlay *overlay, struct tmt_span key,
					  uint64_t occurrence)
{
	return find_in(&overlay->by_name, key, occurrence);
}

/* Also numbers the tensors that share a key, in the order in which they come. */
static int sort_by_name(const struct tmt_buffer *tensors, struct tmt_buffer *out,
			struct tmt_error *err)
{
	size_t count = TMT_ITEM_COUNT(tensors, struct tmt_tensor);
	for (size_t i = 0; i < count; i++) {
		struct tmt_tensor *tensor = TMT_ITEMS(tensors, struct tmt_tensor) + i;
		tensor->occurrence = i;
		tmt_buffer_add(out, &tensor, sizeof(struct tmt_tensor *));
	}
	TMT_TRY(tmt_buffer_check(out, err));
	tmt_buffer_sort(out, sizeof(struct tmt_tensor *), compare_keys);
	struct tmt_tensor **sorted = TMT_ITEMS(out, struct tmt_tensor *);
	for (size_t i = 0; i < count; i++)
		sorted[i]->occurrence =
			i > 0 && tmt_span_equal(sorted[i - 1]->key, sorted[i]->key) ?
				sorted[i - 1]->occurrence + 1 :
				0;
	return 0;
}

static struct tmt_model_times times_of_base(const struct tmt_model *base)
{
	if (base->zt)
		return base->zt->status.times;
	int64_t latest = INT64_MIN;
	TMT_FOR_ITEMS(struct tmt_source *, source, &base->sources)
		latest = tmt_time_later(latest, tmt_time_from((*source)->mtime));
	return tmt_model_times_at(latest);
}

/* The time of a change that the overlay has no record of. */
static int64_t unrecorded_time(const struct tmt_overlay *overlay, const struct tmt_model *file)
{
	int64_t written = file->zt->mtime;
	/* A base that is dated in the future would hide the time of every edit. */
	return overlay->status.base_time > tmt_time_now() ?
		       written :
		       tmt_time_later(written, overlay->status.base_time);
}

/* `version` is 0 for a new overlay. */
static void merge_times(struct tmt_overlay *overlay, const struct tmt_model *base,
			const struct tmt_model *file, uint64_t version)
{
	struct tmt_zt_status *status = &overlay->status;
	const struct tmt_zt_status *recorded = &file->zt->status;
	status->times = times_of_base(base);
	status->base_time = status->times.changed;
	if (recorded->is_sealed && recorded->base_time == status->base_time)
		status->times = recorded->times;
	else if (version > 0)
		status->times = tmt_model_times_at(unrecorded_time(overlay, file));
}

/* For a base that records no times. A side file may change while the weights do not. */
static int64_t time_in_base(const struct tmt_overlay *overlay, const struct tmt_tensor *tensor)
{
	const struct tmt_source *source = tensor->parts->source;
	return tmt_tensor_is_side_file(tensor) && source && source->mtime.tv_sec ?
		       tmt_time_from(source->mtime) :
		       overlay->status.base_time;
}

/* Moves the base's tensors out of `model`, and marks each part as borrowed from the base. */
static int take_base(struct tmt_overlay *overlay, struct tmt_model *model, struct tmt_error *err)
{
	overlay->base = model->tensors;
	overlay->base_attributes = model->attributes;
	model->tensors = (struct tmt_buffer){ 0 };
	TMT_FOR_ITEMS(struct tmt_tensor, tensor, &overlay->base) {
		struct tmt_origin *origins =
			tmt_arena_alloc(&model->arena, tensor->part_count, sizeof(*origins));
		if (!origins)
			return tmt_fail_memory(err);
		/* Unknown manifest keys describe the base's file, so they are not copied. */
		tensor->native = TMT_NO_SPAN;
		if (tensor->time_kind == TMT_TIME_UNKNOWN) {
			tensor->mtime = time_in_base(overlay, tensor);
			tensor->time_kind = TMT_TIME_INHERITED;
		}
		for (size_t j = 0; j < tensor->part_count; j++) {
			origins[j] = (struct tmt_origin){ tensor, &tensor->parts[j] };
			tensor->parts[j].origin = &origins[j];
			tensor->parts[j].native = TMT_NO_SPAN;
			tensor->parts[j].reserved = 0;
		}
	}
	return 0;
}

struct merger {
	struct tmt_overlay *overlay;
	struct tmt_model *model;
	struct tmt_buffer *objects; /* the file's tensors, by name */
	struct tmt_attribute_index *entries;
	struct tmt_buffer *entry_key;
	const struct tmt_zt_status *recorded;
	int64_t unrecorded_time;
};

/* Adds a tensor with the time that is recorded for it. One that is as in the base needs none. */
static int add_timed(struct merger *merger, struct tmt_tensor tensor, bool is_as_in_base,
		     struct tmt_error *err)
{
	if (tmt_zt_status_apply(merger->recorded, &tensor) || !is_as_in_base) {
		struct tmt_zt_record record = tmt_zt_record_of(&tensor);
		tmt_buffer_add(&merger->overlay->records, &record, sizeof(record));
		TMT_TRY(tmt_buffer_check(&merger->overlay->records, err));
	}
	return tmt_model_add(merger->model, &tensor, err);
}

/* The content of a text or a byte string. */
static bool read_string(struct tmt_span item, struct tmt_span *out)
{
	if (tmt_cbor_kind(item) != TMT_CBOR_BYTES)
		return tmt_cbor_text(item, out);
	*out = tmt_span_after(item, tmt_cbor_head(item.bytes).len);
	return true;
}

/* Reads attributes. Those that zTensor 2 does not allow are wrapped in a byte string. */
static int read_map(struct tmt_span item, struct tmt_span *out, struct tmt_error *err)
{
	*out = item;
	if (tmt_cbor_kind(item) == TMT_CBOR_BYTES && read_string(item, out) &&
	    tmt_cbor_check(*out, (struct tmt_cbor_rules){ .max_depth = TMT_MAX_NESTING }, err) != 0)
		return tmt_malformed(err, "its attributes are not CBOR");
	return !item.bytes || tmt_cbor_kind(*out) == TMT_CBOR_MAP ?
		       0 :
		       tmt_malformed(err, "its attributes are not a map");
}

static const struct tmt_part *part_called(const struct tmt_tensor *tensor, struct tmt_span name)
{
	for (size_t i = 0; tensor && i < tensor->part_count; i++)
		if (tmt_span_equal(tensor->parts[i].name, name))
			return &tensor->parts[i];
	return NULL;
}

static int read_borrowed_part(const struct tmt_overlay *overlay, struct tmt_span name,
			      struct tmt_span description, struct tmt_part *out,
			      struct tmt_error *err)
{
	struct tmt_span key, part_name, dtype, logical = TMT_NO_SPAN;
	uint64_t occurrence = 0;
	tmt_cbor_uint(tmt_cbor_get(description, "occurrence"), &occurrence);
	tmt_cbor_text(tmt_cbor_get(description, "type"), &logical);
	if (!read_string(tmt_cbor_get(description, "tensor"), &key) ||
	    !tmt_cbor_text(tmt_cbor_get(description, "part"), &part_name) ||
	    !tmt_cbor_text(tmt_cbor_get(description, "dtype"), &dtype) || !tmt_dtype_named(dtype))
		return tmt_malformed(err, "its part '%s' is not described", TMT_SHOW(name));
	const struct tmt_part *original =
		part_called(tmt_overlay_find(overlay, key, occurrence), part_name);
	if (!original)
		return tmt_malformed(err, "the base has no '%s' of a tensor '%s'",
				     TMT_SHOW(part_name), TMT_SHOW(key));
	*out = *original;
	out->name = name;
	tmt_zt_set_type(out, tmt_dtype_named(dtype), logical);
	/* The entry does not say whether its type was the old base's or was set by an edit. */
	if (overlay->fingerprint.may_have_other_types &&
	    !tmt_span_equal(tmt_part_type_name(out), tmt_part_type_name(original)))
		return tmt_fail(err, EINVAL, "it is %s, but this base has '%s' as %s",
				TMT_SHOW(tmt_part_type_name(out)), TMT_SHOW(key),
				TMT_SHOW(tmt_part_type_name(original)));
	return 0;
}

/* NULL if there is no such part. */
static struct tmt_part *find_part(struct tmt_tensor *tensor, struct tmt_span key)
{
	struct tmt_span name;
	return tmt_cbor_text(key, &name) ? (struct tmt_part *)part_called(tensor, name) : NULL;
}

/* Applies the patches that `description` lists to the part that `key` names. Their blobs are parts
 * of the tensor, and are taken out of it. */
static int read_patches(struct merger *merger, struct tmt_tensor *tensor, struct tmt_span key,
			struct tmt_span description, struct tmt_error *err)
{
	struct tmt_span blobs = tmt_cbor_get(description, "blobs"), dtype, logical = TMT_NO_SPAN;
	uint64_t size, original_size;
	struct tmt_part *part = find_part(tensor, key);
	tmt_cbor_text(tmt_cbor_get(description, "type"), &logical);
	if (!part || tmt_part_is_patched(part) || tmt_cbor_kind(blobs) != TMT_CBOR_ARRAY ||
	    tmt_cbor_count(blobs) == 0 || tmt_cbor_count(blobs) > TMT_MAX_PATCHES ||
	    !tmt_cbor_uint(tmt_cbor_get(description, "size"), &size) || size > INT64_MAX ||
	    !tmt_cbor_uint(tmt_cbor_get(description, "original_size"), &original_size) ||
	    !tmt_cbor_text(tmt_cbor_get(description, "dtype"), &dtype) || !tmt_dtype_named(dtype))
		return tmt_malformed(err, "its patches are not described");
	if (part->size != original_size)
		return tmt_fail(err, EINVAL, "its patches are for %" PRIu64 " bytes, not %" PRIu64,
				original_size, part->size);
	if (part->origin && merger->overlay->fingerprint.is_other_base)
		tmt_log(TMT_WARNING,
			"tensor '%s' keeps the bytes that were written to it, and takes the rest from "
			"the new base",
			TMT_SHOW(tensor->key));
	tmt_zt_set_type(part, tmt_dtype_named(dtype), logical);

	TMT_FOR_CBOR_ITEMS(name, blobs) {
		struct tmt_part *blob = find_part(tensor, name);
		if (!blob || blob == part || blob->origin || tmt_part_is_patched(blob))
			return tmt_malformed(err, "one of its patches is missing");
		TMT_TRY(tmt_part_patch(&merger->model->arena, part, blob, size, part, err));
		size_t behind = (size_t)(tensor->parts + --tensor->part_count - blob);
		memmove(blob, blob + 1, behind * sizeof(*blob));
		part -= part > blob;
	}
	return 0;
}

static int add_described(struct merger *merger, struct tmt_span key, struct tmt_span entry,
			 struct tmt_error *err)
{
	const struct tmt_tensor *object = find_in(merger->objects, key, 0);
	struct tmt_span borrowed = tmt_cbor_get(entry, "parts");
	struct tmt_tensor tensor = { .key = key,
				     .mtime = merger->unrecorded_time,
				     .time_kind = TMT_TIME_INHERITED };
	size_t count = object ? object->part_count : 0;
	if (!tmt_cbor_text(tmt_cbor_get(entry, "layout"), &tensor.layout) ||
	    tmt_cbor_kind(borrowed) != TMT_CBOR_MAP || count + tmt_cbor_count(borrowed) == 0)
		return tmt_malformed(err, "it has no layout, or no parts");
	TMT_TRY(tmt_model_make_shape(merger->model, &tensor, tmt_cbor_get(entry, "shape"), err));
	TMT_TRY(read_map(tmt_cbor_get(entry, "attributes"), &tensor.attributes, err));
	TMT_TRY(tmt_model_make_parts(merger->model, &tensor, count + tmt_cbor_count(borrowed),
				     err));
	for (size_t i = 0; i < count; i++)
		tensor.parts[i] = object->parts[i];
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(borrowed);
	for (struct tmt_span name, description; tmt_attributes_next(&cursor, &name, &description);)
		TMT_TRY(read_borrowed_part(merger->overlay, name, description,
					   &tensor.parts[count++], err));
	if (count < tensor.part_count)
		return tmt_malformed(err, "a part has no name");
	struct tmt_span patches = tmt_cbor_get(entry, "patches");
	if (patches.bytes && tmt_cbor_kind(patches) != TMT_CBOR_MAP)
		return tmt_malformed(err, "its patches are not described");
	TMT_FOR_CBOR_PAIRS(name, description, patches)
		TMT_TRY(read_patches(merger, &tensor, name, description, err));
	if (tmt_span_equal(tensor.layout, TMT_DENSE))
		TMT_TRY(tmt_layout_check(&tensor, err));
	return add_timed(merger, tensor, false, err);
}

/* Adds the tensor that has the key of `fallback` in the merged model: as its entry describes it, or
 * else the file's object, or else `fallback` itself unless the entry removes it. */
static int add_current(struct merger *merger, const struct tmt_tensor *fallback,
		       struct tmt_error *err)
{
	struct tmt_span entry = tmt_attribute_index_get(
		merger->entries,
		tmt_overlay_entry_key(merger->entry_key, fallback->key, fallback->occurrence));
	const struct tmt_tensor *object =
		find_in(merger->objects, fallback->key, fallback->occurrence);
	TMT_TRY(tmt_buffer_check(merger->entry_key, err));
	if (tmt_cbor_kind(entry) == TMT_CBOR_MAP) {
		int rc = add_described(merger, fallback->key, entry, err);
		return rc < 0 ? tmt_fail_in(err, rc, "tensor '%s'", TMT_SHOW(fallback->key)) : 0;
	}
	if (entry.bytes && !tmt_cbor_is_null(entry))
		return tmt_malformed(err, "what it says of tensor '%s' is unknown",
				     TMT_SHOW(fallback->key));
	/* An object counts even beside a null entry: another program may have added it. */
	return object || !entry.bytes ? add_timed(merger, *(object ?: fallback), !object, err) : 0;
}

/* Tensors keep their places in the base's order, and new names come behind. */
static int merge_tensors(struct merger *merger, const struct tmt_model *file,
			 struct tmt_span entries, struct tmt_error *err)
{
	const struct tmt_overlay *overlay = merger->overlay;
	TMT_TRY(sort_by_name(&file->tensors, merger->objects, err));
	TMT_TRY(tmt_attribute_index_build(merger->entries, entries, err));
	TMT_FOR_ITEMS(struct tmt_tensor, tensor, &overlay->base)
		TMT_TRY(add_current(merger, tensor, err));
	TMT_FOR_TENSORS(object, file)
		if (!tmt_overlay_find(overlay, object->key, 0))
			TMT_TRY(add_current(merger, object, err));

	struct tmt_cbor_cursor cursor = tmt_cbor_enter(entries);
	for (struct tmt_span key, entry; tmt_attributes_next(&cursor, &key, &entry);) {
		if (!tmt_span_starts(key, "=") ||
		    !tmt_overlay_can_name(key = tmt_span_after(key, 1)))
			continue;
		if (!tmt_overlay_find(overlay, key, 0) && !find_in(merger->objects, key, 0))
			TMT_TRY(add_current(merger, &(struct tmt_tensor){ .key = key }, err));
	}
	return 0;
}

static int merge_attributes(struct tmt_model *model, struct tmt_span record, struct tmt_error *err)
{
	struct tmt_span set, removed;
	TMT_TRY(read_map(tmt_cbor_get(record, "set"), &set, err));
	TMT_TRY(read_map(tmt_cbor_get(record, "unset"), &removed, err));
	if (tmt_cbor_count(set) + tmt_cbor_count(removed) == 0)
		return 0;
	TMT_BUFFER(merged);
	tmt_attributes_patch(&merged, model->attributes, set, removed);
	TMT_TRY(tmt_buffer_check(&merged, err));
	model->attributes = tmt_arena_copy(&model->arena, tmt_buffer_span(&merged));
	return model->attributes.bytes ? 0 : tmt_fail_memory(err);
}

/* `*version` is 0 for a new overlay. */
static int check_record(const struct tmt_model *file, struct tmt_span record, uint64_t *version,
			struct tmt_error *err)
{
	*version = 0;
	if (!file->zt || file->zt->version != &tmt_zt2)
		return tmt_fail(err, EINVAL, "it is not a zTensor 2 file");
	if (!record.bytes && tmt_model_count(file) + tmt_cbor_count(file->attributes) > 0)
		return tmt_fail(err, EINVAL,
				"it is a model of its own, not an overlay; name a new file");
	if (!record.bytes)
		return 0;
	if (tmt_cbor_uint(tmt_cbor_get(record, "version"), version) &&
	    *version > TMT_OVERLAY_VERSION_WITH_PATCHES)
		return tmt_fail(err, ENOTSUP, "it was written by a newer tensormount");
	if (*version == 0 ||
	    tmt_cbor_kind(tmt_cbor_get(record, TMT_OVERLAY_ENTRIES_KEY)) != TMT_CBOR_MAP)
		return tmt_malformed(err, "its attribute '" TMT_OVERLAY_KEY "' is damaged");
	return 0;
}

int tmt_overlay_merge(struct tmt_overlay *overlay, struct tmt_runtime *runtime,
		      struct tmt_model *model, const struct tmt_model *file, struct tmt_error *err)
{
	struct tmt_span record = tmt_cbor_get(file->attributes, TMT_OVERLAY_KEY);
	uint64_t version;
	TMT_TRY(check_record(file, record, &version, err));
	TMT_TRY(sort_by_name(&model->tensors, &overlay->by_name, err));
	overlay->fingerprint.runtime = runtime;
	overlay->fingerprint.tensors = &overlay->by_name;
	TMT_TRY(tmt_fingerprint_match(&overlay->fingerprint, model, tmt_cbor_get(record, "base"),
				      version, err));
	merge_times(overlay, model, file, version);
	TMT_TRY(take_base(overlay, model, err));

	TMT_BUFFER(objects);
	TMT_ATTRIBUTE_INDEX(entries);
	TMT_BUFFER(entry_key);
	struct merger merger = { overlay,
				 model,
				 &objects,
				 &entries,
				 &entry_key,
				 &file->zt->status,
				 unrecorded_time(overlay, file) };
	TMT_TRY(merge_tensors(&merger, file, tmt_cbor_get(record, TMT_OVERLAY_ENTRIES_KEY), err));
	overlay->status.records = tmt_buffer_span(&overlay->records);
	tmt_buffer_add_span(&model->skipped, tmt_buffer_span(&file->skipped));
	TMT_TRY(tmt_buffer_check(&model->skipped, err));
	return merge_attributes(model, record, err);
}

bool tmt_overlay_object_is_partial(const struct tmt_tensor *object)
{
	return tmt_span_equal(object->layout, TMT_SPAN(TMT_OVERLAY_PARTS_LAYOUT));
}

int tmt_overlay_add_own_patched(struct tmt_model *out, const struct tmt_model *file,
				struct tmt_error *err)
{
	struct tmt_span record = tmt_cbor_get(file->attributes, TMT_OVERLAY_KEY);
	uint64_t version;
	struct tmt_error ignored;
	if (check_record(file, record, &version, &ignored) < 0 ||
	    version < TMT_OVERLAY_VERSION_WITH_PATCHES)
		return 0;
	TMT_CLEANUP(tmt_overlay_free) struct tmt_overlay overlay = { 0 };
	TMT_BUFFER(objects);
	TMT_ATTRIBUTE_INDEX(entries);
	TMT_BUFFER(entry_key);
	struct merger merger = { &overlay,	 out,	     &objects,
				 &entries,	 &entry_key, &file->zt->status,
				 file->zt->mtime };
	TMT_TRY(sort_by_name(&file->tensors, &objects, err));
	TMT_TRY(tmt_attribute_index_build(&entries, tmt_cbor_get(record, TMT_OVERLAY_ENTRIES_KEY),
					  err));
	TMT_FOR_TENSORS(object, file) {
		struct tmt_span entry = tmt_attribute_index_get(
			&entries, tmt_overlay_entry_key(&entry_key, object->key, 0));
		if (tmt_cbor_get(entry, "patches").bytes &&
		    tmt_cbor_count(tmt_cbor_get(entry, "parts")) == 0)
			TMT_TRY(add_current(&merger, object, err));
	}
	return tmt_buffer_check(&entry_key, err);
}
