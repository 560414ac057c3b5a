#include "store/manifest.h"

#include "format/zt/history.h"
#include "format/zt/records.h"
#include "model/attributes.h"

#define OBJECTS TMT_SPAN("objects")
#define ATTRIBUTES TMT_SPAN("attributes")

struct tmt_manifest {
	const struct tmt_zt_file *file;
	struct tmt_cbor_tree *tree; /* all but the keys that encoding adds */
	struct tmt_status_table status;
};

int tmt_manifest_new(const struct tmt_zt_file *file, struct tmt_manifest **out,
		     struct tmt_error *err)
{
	static const char *const added_keys[] = { TMT_ZT_JOURNAL_KEY, TMT_ZT_PADDING_KEY,
						  TMT_ZT_RECORDS_KEY, TMT_ZT_STATUS_KEY };
	TMT_AUTOMANIFEST struct tmt_manifest *manifest = calloc(1, sizeof(*manifest));
	if (!manifest || !(manifest->tree = tmt_cbor_tree_new(file->manifest)))
		return tmt_fail_memory(err);
	manifest->file = file;
	TMT_FOR_ARRAY(key, added_keys)
		TMT_TRY(tmt_cbor_tree_set(manifest->tree, TMT_CBOR_PATH(tmt_span_of(*key)),
					  TMT_NO_SPAN, err));
	tmt_cbor_tree_keep(manifest->tree);
	TMT_TRY(tmt_cbor_tree_open(manifest->tree, TMT_CBOR_PATH(OBJECTS), err));
	*out = TMT_TAKE(manifest);
	return 0;
}

void tmt_manifest_free(struct tmt_manifest *manifest)
{
	if (!manifest)
		return;
	tmt_cbor_tree_free(manifest->tree);
	tmt_status_table_free(&manifest->status);
	free(manifest);
}

struct tmt_cbor_tree *tmt_manifest_tree(struct tmt_manifest *manifest)
{
	return manifest->tree;
}

size_t tmt_manifest_count(const struct tmt_manifest *manifest)
{
	return tmt_cbor_tree_count(manifest->tree, TMT_CBOR_PATH(OBJECTS));
}

size_t tmt_manifest_attribute_count(const struct tmt_manifest *manifest)
{
	return tmt_cbor_tree_count(manifest->tree, TMT_CBOR_PATH(ATTRIBUTES));
}

bool tmt_manifest_has(const struct tmt_manifest *manifest, struct tmt_span key)
{
	return tmt_cbor_tree_get(manifest->tree, TMT_CBOR_PATH(OBJECTS, key)).bytes;
}

uint64_t tmt_manifest_size_bound(const struct tmt_manifest *manifest)
{
	enum { ADDED_KEYS = 256 };
	return tmt_cbor_tree_size_bound(manifest->tree) +
	       tmt_status_table_size_bound(&manifest->status) + ADDED_KEYS;
}

int tmt_manifest_remove(struct tmt_manifest *manifest, struct tmt_span key, struct tmt_error *err)
{
	if (!tmt_manifest_has(manifest, key))
		return tmt_fail(err, ENOENT, "the container has no tensor '%s'", TMT_SHOW(key));
	return tmt_cbor_tree_set(manifest->tree, TMT_CBOR_PATH(OBJECTS, key), TMT_NO_SPAN, err);
}

int tmt_manifest_add(struct tmt_manifest *manifest, const struct tmt_tensor *tensor,
		     struct tmt_error *err)
{
	if (tmt_manifest_has(manifest, tensor->key))
		return tmt_fail(err, EEXIST, "the container has a tensor '%s' already",
				TMT_SHOW(tensor->key));
	TMT_TRY(tmt_model_check_count(tmt_manifest_count(manifest) + 1, err));
	TMT_BUFFER(object);
	manifest->file->version->add_object(&object, tensor);
	TMT_TRY(tmt_buffer_check(&object, err));
	return tmt_cbor_tree_set(manifest->tree, TMT_CBOR_PATH(OBJECTS, tensor->key),
				 tmt_buffer_span(&object), err);
}

int tmt_manifest_set_part(struct tmt_manifest *manifest, const struct tmt_tensor *tensor,
			  bool removes, struct tmt_error *err)
{
	TMT_BUFFER(object);
	manifest->file->version->add_object(&object, tensor);
	TMT_TRY(tmt_buffer_check(&object, err));
	const char *parts = manifest->file->version == &tmt_zt2 ? "parts" : "components";
	struct tmt_span name = tensor->parts->name;
	struct tmt_span part =
		tmt_attributes_get(tmt_cbor_get(tmt_buffer_span(&object), parts), name);
	return tmt_cbor_tree_set(manifest->tree,
				 TMT_CBOR_PATH(OBJECTS, tensor->key, tmt_span_of(parts), name),
				 removes ? TMT_NO_SPAN : part, err);
}

int tmt_manifest_set_attributes(struct tmt_manifest *manifest, struct tmt_span attributes,
				struct tmt_error *err)
{
	return tmt_cbor_tree_set(manifest->tree, TMT_CBOR_PATH(ATTRIBUTES),
				 tmt_cbor_count(attributes) > 0 ? attributes : TMT_NO_SPAN, err);
}

int tmt_manifest_set_attribute(struct tmt_manifest *manifest, struct tmt_span key,
			       struct tmt_span value, struct tmt_error *err)
{
	TMT_TRY(tmt_cbor_tree_set(manifest->tree, TMT_CBOR_PATH(ATTRIBUTES, key), value, err));
	return tmt_manifest_attribute_count(manifest) > 0 ?
		       0 :
		       tmt_cbor_tree_set(manifest->tree, TMT_CBOR_PATH(ATTRIBUTES), TMT_NO_SPAN,
					 err);
}

int tmt_manifest_set_history(struct tmt_manifest *manifest, struct tmt_span link,
			     struct tmt_error *err)
{
	return tmt_cbor_tree_set(manifest->tree, TMT_CBOR_PATH(TMT_SPAN(TMT_ZT_HISTORY_KEY)), link,
				 err);
}

struct tmt_status_table *tmt_manifest_status(struct tmt_manifest *manifest)
{
	return &manifest->status;
}

bool tmt_manifest_differs(const struct tmt_manifest *manifest)
{
	return tmt_cbor_tree_differs(manifest->tree) ||
	       tmt_status_table_has_tentative_edits(&manifest->status);
}

void tmt_manifest_keep(struct tmt_manifest *manifest)
{
	tmt_cbor_tree_keep(manifest->tree);
	tmt_status_table_keep(&manifest->status);
}

void tmt_manifest_undo(struct tmt_manifest *manifest)
{
	tmt_cbor_tree_undo(manifest->tree);
	tmt_status_table_undo(&manifest->status);
}

uint64_t tmt_manifest_add_record(const struct tmt_manifest *manifest,
				 const struct tmt_zt_journal *journal, uint64_t previous,
				 struct tmt_buffer *out)
{
	TMT_BUFFER(status);
	tmt_status_table_add_edits(&manifest->status, &status);
	uint64_t checksum = tmt_zt_records_add(out, previous, journal, tmt_buffer_span(&status),
					       manifest->tree);
	out->failed |= status.failed;
	return checksum;
}

/* The root map with its keys in order, and null for the values that may be large. */
static void add_skeleton(const struct tmt_manifest *manifest, const struct tmt_zt_journal *journal,
			 bool is_padded, struct tmt_buffer *out)
{
	TMT_CBOR_MAP(root);
	tmt_cbor_tree_add_outline(manifest->tree, &root);
	if (manifest->status.is_in_use)
		tmt_buffer_add_byte(tmt_cbor_map_key(&root, TMT_SPAN(TMT_ZT_STATUS_KEY)),
				    TMT_CBOR_NULL);
	if (journal && !is_padded)
		tmt_zt_journal_add(tmt_cbor_map_key(&root, TMT_SPAN(TMT_ZT_JOURNAL_KEY)), journal);
	if (journal && journal->has_records)
		tmt_cbor_add_uint(tmt_cbor_map_key(&root, TMT_SPAN(TMT_ZT_RECORDS_KEY)),
				  journal->session);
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

int tmt_manifest_encode(struct tmt_manifest *manifest, struct tmt_zt_journal *journal,
			struct tmt_buffer *out, struct tmt_error *err)
{
	static const uint8_t empty_padding[TMT_CBOR_HEAD_MAX] = { TMT_CBOR_BYTES << 5 | 27 };
	bool is_padded = journal && manifest->file->version->manifest_meets_footer;
	TMT_BUFFER(skeleton);
	add_skeleton(manifest, journal, is_padded, &skeleton);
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
		struct tmt_span name;
		if (tmt_cbor_text_is(key, TMT_ZT_STATUS_KEY))
			add_status(manifest, objects, attributes, out);
		else if (tmt_cbor_text(key, &name) && tmt_cbor_is_null(value))
			tmt_cbor_tree_add(manifest->tree, TMT_CBOR_PATH(name), out);
		else
			tmt_buffer_add_span(out, value);
		if (tmt_cbor_text_is(key, "objects"))
			objects = (struct place){ start, out->len - start };
		if (tmt_cbor_text_is(key, "attributes"))
			attributes = (struct place){ start, out->len - start };
		if (tmt_cbor_text_is(key, TMT_ZT_JOURNAL_KEY))
			journal_end = out->len;
	}
	if (is_padded)
		tmt_cbor_add_text(out, TMT_SPAN(TMT_ZT_PADDING_KEY));
	if (journal && !out->failed) {
		tmt_zt_journal_seal(out, journal_end);
		journal->checksum = tmt_load_le64(out->bytes + journal_end - sizeof(uint64_t));
	}
	if (is_padded)
		tmt_buffer_add(out, empty_padding, sizeof(empty_padding));
	return tmt_buffer_check(out, err);
}
