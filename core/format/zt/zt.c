#include "format/zt/zt.h"

#include "model/layout.h"

enum { JOURNAL_WORDS = 5, WORD = 8 }; /* four fields and the checksum */

int tmt_zt_file_new(const struct tmt_format_input *input, struct tmt_zt_file **out,
		    struct tmt_error *err)
{
	*out = tmt_arena_alloc(&input->model->arena, 1, sizeof(**out));
	if (!*out)
		return tmt_fail_memory(err);
	(*out)->size = input->size;
	(*out)->blobs_end = TMT_ZT_MAGIC_SIZE;
	input->model->zt = *out;
	return 0;
}

void tmt_zt_journal_add(struct tmt_buffer *out, const struct tmt_zt_journal *journal)
{
	const uint64_t words[JOURNAL_WORDS] = {
		htole64(journal->session),
		htole64(journal->generation),
		htole64(journal->data_end),
		htole64(journal->unsynced_from),
	};
	tmt_cbor_add_head(out, TMT_CBOR_BYTES, sizeof(words));
	tmt_buffer_add(out, words, sizeof(words));
}

static uint64_t checksum(struct tmt_span manifest, size_t journal_end)
{
	uint64_t before = tmt_hash(manifest.bytes, journal_end - WORD, 0);
	return tmt_hash(manifest.bytes + journal_end, manifest.len - journal_end, before);
}

void tmt_zt_journal_seal(struct tmt_buffer *manifest, size_t journal_end)
{
	if (!manifest->failed)
		tmt_store_le64(manifest->bytes + journal_end - WORD,
			       checksum(tmt_buffer_span(manifest), journal_end));
}

int tmt_zt_journal_read(struct tmt_zt_file *file, struct tmt_span journal, struct tmt_span padding,
			struct tmt_error *err)
{
	if (!journal.bytes)
		return 0;
	struct tmt_span covered = file->manifest;
	if (padding.bytes)
		covered.len = (size_t)(padding.bytes - covered.bytes);
	size_t end = (size_t)(journal.bytes + journal.len - covered.bytes);
	struct tmt_cbor_head head = tmt_cbor_head(journal.bytes);
	if (head.kind != TMT_CBOR_BYTES || head.argument != (size_t)JOURNAL_WORDS * WORD ||
	    end > covered.len ||
	    tmt_load_le64(covered.bytes + end - WORD) != checksum(covered, end))
		return tmt_malformed(err, "its manifest was only partly written");

	uint64_t words[JOURNAL_WORDS];
	memcpy(words, journal.bytes + head.len, sizeof(words));
	file->journal = (struct tmt_zt_journal){
		.session = le64toh(words[0]),
		.generation = le64toh(words[1]),
		.data_end = le64toh(words[2]),
		.unsynced_from = le64toh(words[3]),
	};
	file->has_journal = file->journal.data_end <= file->manifest_offset;
	return 0;
}

void tmt_zt_set_type(struct tmt_part *part, const struct tmt_dtype *plain, struct tmt_span logical)
{
	const struct tmt_dtype *known = logical.bytes ? tmt_dtype_named(logical) : NULL;
	bool usable = known && known->stored_as && tmt_dtype_storage(known) == plain;
	part->dtype = usable ? known : plain;
	part->foreign_type = usable ? TMT_NO_SPAN : logical;
}

void tmt_zt_add_type(struct tmt_cbor_map *map, const struct tmt_part *part)
{
	tmt_cbor_add_text(tmt_cbor_map_key(map, TMT_SPAN("dtype")),
			  tmt_span_of(tmt_dtype_storage(part->dtype)->name));
	if (part->foreign_type.bytes || part->dtype->stored_as)
		tmt_cbor_add_text(tmt_cbor_map_key(map, TMT_SPAN("type")),
				  tmt_part_type_name(part));
}

static void add_layout(struct tmt_buffer *out, const struct tmt_tensor *tensor,
		       struct tmt_span spelling)
{
	TMT_BUFFER(id);
	if (tensor->native_layout.bytes)
		tmt_buffer_add_span(&id, tensor->native_layout);
	else if (spelling.bytes)
		tmt_buffer_add_span(&id, spelling);
	else
		tmt_layout_add_id(&id, tensor->layout);
	tmt_cbor_add_text(out, tmt_buffer_span(&id));
	out->failed |= id.failed;
}

void tmt_zt_add_object(struct tmt_buffer *out, const struct tmt_tensor *tensor,
		       const struct tmt_zt_object_keys *keys, struct tmt_span layout)
{
	TMT_CBOR_MAP(parts);
	for (size_t i = 0; i < tensor->part_count; i++)
		keys->add_part(tmt_cbor_map_key(&parts, tensor->parts[i].name), &tensor->parts[i]);

	TMT_CBOR_MAP(object);
	tmt_cbor_map_finish(&parts, tmt_cbor_map_key(&object, tmt_span_of(keys->parts)));
	struct tmt_buffer *shape = tmt_cbor_map_key(&object, TMT_SPAN("shape"));
	tmt_cbor_add_head(shape, TMT_CBOR_ARRAY, tensor->rank);
	for (size_t i = 0; i < tensor->rank; i++)
		tmt_cbor_add_uint(shape, tensor->shape[i]);
	add_layout(tmt_cbor_map_key(&object, tmt_span_of(keys->layout)), tensor, layout);
	if (tmt_cbor_count(tensor->attributes) > 0)
		tmt_buffer_add_span(tmt_cbor_map_key(&object, TMT_SPAN("attributes")),
				    tensor->attributes);
	tmt_cbor_map_copy_others(&object, tensor->native, keys->all);
	tmt_cbor_map_finish(&object, out);
}
