/* zTensor 2: a magic, aligned blobs, and a footer that locates a CBOR manifest among them.
 * Any broken rule refuses the whole file, as in the upstream library. */
#include "format/zt/part_encoding.h"
#include "format/zt/records.h"
#include "model/layout.h"

#define MAGIC "\x89ZT2\r\n\x1a\n"
#define LOWER_OR_DIGIT "abcdefghijklmnopqrstuvwxyz0123456789"

enum { FOOTER = 40, ALIGNMENT = 4096, MAX_NAME = 1024, MAX_SHARD_NAME = 64, MAX_DEPTH = 32 };
enum { AT_OFFSET = 0, AT_LENGTH = 8, AT_HASH = 16, AT_VERSION = 24, AT_MAGIC = 32 };

enum { PARTS, SHAPE, LAYOUT, ATTRIBUTES, OBJECT_FIELDS };
static const char *const object_keys[] = { "parts", "shape", "layout", "attributes", NULL };

enum { BLOB, TYPE, DTYPE, SHARD, DIGEST, ENCODING, DECODED_LENGTH, DELTA, PART_FIELDS };
static const char *const part_keys[] = {
	"blob",	    "type",	      "dtype",		"shard", "digest",
	"encoding", "decoded_length", TMT_ZT_DELTA_KEY, NULL,
};

/* The logical types that upstream has registered, and so checks. */
static const char *const registered_types[] = {
	"bool",	   "f8_e4m3fn", "f8_e5m2",   "f8_e4m3fnuz", "f8_e5m2fnuz",
	"f8_e8m0", "f4_e2m1",	"complex64", "complex128",
};

struct blob {
	const struct tmt_shard *shard;
	uint64_t offset, length;
};

struct reader {
	const struct tmt_format_input *input;
	struct tmt_zt_file *file;
	struct tmt_buffer *blobs; /* struct blob: all that are not empty, to check for overlaps */
};

static size_t count_leading(struct tmt_span text, const char *allowed)
{
	size_t len = 0;
	while (len < text.len && text.bytes[len] && strchr(allowed, text.bytes[len]))
		len++;
	return len;
}

static int read_name(struct tmt_span key, const char *what, struct tmt_span *name,
		     struct tmt_error *err)
{
	if (!tmt_cbor_text(key, name) || name->len == 0 || name->len > MAX_NAME ||
	    tmt_span_has(*name, '\0'))
		return tmt_malformed(
			err, "the name of %s is not 1 to 1024 bytes of text without NUL", what);
	return 0;
}

static int read_optional_text(struct tmt_span item, const char *key, struct tmt_span *out,
			      struct tmt_error *err)
{
	*out = TMT_NO_SPAN;
	if (item.bytes && !tmt_cbor_text(item, out))
		return tmt_malformed(err, "its '%s' is not text", key);
	return 0;
}

static int read_digest(struct tmt_span item, struct tmt_span *digest, struct tmt_error *err)
{
	TMT_TRY(read_optional_text(item, "digest", digest, err));
	if (!digest->bytes)
		return 0;
	size_t colon = count_leading(*digest, LOWER_OR_DIGIT);
	if (colon == 0 || colon + 1 >= digest->len || digest->bytes[colon] != ':' ||
	    count_leading(tmt_span_after(*digest, colon + 1), "0123456789abcdef") !=
		    digest->len - colon - 1)
		return tmt_malformed(err, "'%s' is not a digest in lower-case hex",
				     TMT_SHOW(*digest));
	return 0;
}

static int check_attributes(struct tmt_span map, struct tmt_error *err)
{
	if (map.bytes && tmt_cbor_kind(map) != TMT_CBOR_MAP)
		return tmt_malformed(err, "its 'attributes' are not a map");
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(map);
	for (struct tmt_span key, value, name; tmt_cbor_next_pair(&cursor, &key, &value);)
		TMT_TRY(read_name(key, "an attribute", &name, err));
	return 0;
}

static int read_shard(struct tmt_span key, struct tmt_span entry, struct tmt_shard *shard,
		      struct tmt_error *err)
{
	if (!tmt_cbor_text(key, &shard->name) || shard->name.len == 0 ||
	    shard->name.len > MAX_SHARD_NAME || shard->name.bytes[0] == '.' ||
	    count_leading(shard->name, LOWER_OR_DIGIT "ABCDEFGHIJKLMNOPQRSTUVWXYZ._-") !=
		    shard->name.len)
		return tmt_malformed(err, "'%s' is not a valid name for a shard",
				     TMT_SHOW(shard->name));
	TMT_TRY(read_digest(tmt_cbor_get(entry, "digest"), &shard->digest, err));
	if (!shard->digest.bytes || !tmt_cbor_uint(tmt_cbor_get(entry, "size"), &shard->size) ||
	    shard->size < TMT_ZT_MAGIC_SIZE + FOOTER)
		return tmt_malformed(err, "shard '%s' lacks a digest or a possible size",
				     TMT_SHOW(shard->name));
	return 0;
}

static int read_shards(struct reader *reader, struct tmt_span map, struct tmt_error *err)
{
	struct tmt_zt_file *file = reader->file;
	if (map.bytes && tmt_cbor_kind(map) != TMT_CBOR_MAP)
		return tmt_malformed(err, "its 'shards' are not a map");
	TMT_TRY(tmt_model_check_count(tmt_cbor_count(map), err));
	file->shards = tmt_arena_alloc(&reader->input->model->arena, tmt_cbor_count(map),
				       sizeof(*file->shards));
	if (!file->shards)
		return tmt_fail_memory(err);
	TMT_FOR_CBOR_PAIRS(key, entry, map)
		TMT_TRY(read_shard(key, entry, &file->shards[file->shard_count++], err));
	return 0;
}

static int compare_shard_name(const void *key, const void *item)
{
	const struct tmt_span *a = key, *b = &((const struct tmt_shard *)item)->name;
	return a->len != b->len ? tmt_order(a->len, b->len) : tmt_span_compare(*a, *b);
}

static int add_blob(struct reader *reader, struct blob blob, struct tmt_error *err)
{
	uint64_t file_size = blob.shard ? blob.shard->size : reader->input->size;
	if (blob.offset == 0 || blob.offset % ALIGNMENT)
		return tmt_malformed(err, "offset %" PRIu64 " is not a positive multiple of 4096",
				     blob.offset);
	if (!tmt_within(blob.offset, blob.length, file_size - FOOTER))
		return tmt_malformed(err, "%" PRIu64 " bytes at %" PRIu64 " lie outside the file",
				     blob.length, blob.offset);
	if (blob.length > 0)
		tmt_buffer_add(reader->blobs, &blob, sizeof(blob));
	return tmt_buffer_check(reader->blobs, err);
}

static int compare_blobs(const void *left, const void *right)
{
	const struct blob *a = left, *b = right;
	if (a->shard != b->shard)
		return tmt_order((uintptr_t)a->shard, (uintptr_t)b->shard);
	return a->offset != b->offset ? tmt_order(a->offset, b->offset) :
					tmt_order(a->length, b->length);
}

static int check_overlaps(struct reader *reader, struct tmt_error *err)
{
	tmt_buffer_sort(reader->blobs, sizeof(struct blob), compare_blobs);
	const struct blob *blobs = TMT_ITEMS(reader->blobs, struct blob);
	for (size_t i = 1; i < TMT_ITEM_COUNT(reader->blobs, struct blob); i++) {
		const struct blob *a = &blobs[i - 1], *b = &blobs[i];
		if (a->shard == b->shard && a->offset + a->length > b->offset &&
		    compare_blobs(a, b))
			return tmt_malformed(err, "two blobs overlap at byte %" PRIu64, b->offset);
	}
	return 0;
}

static int read_place(struct reader *reader, const struct tmt_span *fields, struct tmt_part *part,
		      struct tmt_error *err)
{
	struct tmt_zt_file *file = reader->file;
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(fields[BLOB]);
	struct tmt_span offset, length, shard;
	if (tmt_cbor_kind(fields[BLOB]) != TMT_CBOR_ARRAY || tmt_cbor_count(fields[BLOB]) != 2 ||
	    !tmt_cbor_next_pair(&cursor, &offset, &length) ||
	    !tmt_cbor_uint(offset, &part->offset) || !tmt_cbor_uint(length, &part->stored_size))
		return tmt_malformed(err, "its 'blob' is not an offset and a length");
	TMT_TRY(read_optional_text(fields[SHARD], "shard", &shard, err));
	if (shard.bytes && !(part->shard = bsearch(&shard, file->shards, file->shard_count,
						   sizeof(*file->shards), compare_shard_name)))
		return tmt_malformed(err, "shard '%s' is not declared", TMT_SHOW(shard));
	TMT_TRY(add_blob(reader, (struct blob){ part->shard, part->offset, part->stored_size },
			 err));

	if (part->shard)
		return 0;
	part->source = reader->input->source;
	if (part->stored_size > 0)
		file->blobs_end = tmt_max(file->blobs_end, part->offset + part->stored_size);
	return 0;
}

static bool is_registered(struct tmt_span type)
{
	for (size_t i = 0; i < TMT_COUNT(registered_types); i++)
		if (tmt_span_is(type, registered_types[i]))
			return true;
	return false;
}

static int read_type(const struct tmt_span *fields, struct tmt_part *part, struct tmt_error *err)
{
	struct tmt_span name = TMT_NO_SPAN, logical;
	const struct tmt_dtype *plain =
		tmt_cbor_text(fields[DTYPE], &name) ? tmt_dtype_named(name) : NULL;
	if (!plain || plain->stored_as)
		return tmt_malformed(err, "'%s' is not a dtype of zTensor 2", TMT_SHOW(name));
	TMT_TRY(read_optional_text(fields[TYPE], "type", &logical, err));
	tmt_zt_set_type(part, plain, logical);
	if (is_registered(part->foreign_type))
		return tmt_malformed(err, "type %s cannot be stored as %s", TMT_SHOW(logical),
				     plain->name);
	return 0;
}

static int read_encoding(struct reader *reader, const struct tmt_span *fields,
			 struct tmt_part *part, struct tmt_error *err)
{
	struct tmt_span name;
	TMT_TRY(read_optional_text(fields[ENCODING], "encoding", &name, err));
	if (!name.bytes && !fields[DECODED_LENGTH].bytes) {
		part->encoding = &tmt_encoding_raw;
		part->size = part->stored_size;
		return 0;
	}
	if (!name.bytes || !tmt_cbor_uint(fields[DECODED_LENGTH], &part->size))
		return tmt_malformed(
			err, "it must have both 'encoding' and 'decoded_length' or neither");
	return tmt_zt_read_encoding(reader->input, name, fields[DELTA], part, err);
}

static int read_part(struct reader *reader, struct tmt_span entry, struct tmt_part *part,
		     struct tmt_error *err)
{
	struct tmt_span fields[PART_FIELDS];
	if (tmt_cbor_fields(entry, part_keys, fields) > 0)
		part->native = entry;
	TMT_TRY(read_type(fields, part, err));
	TMT_TRY(read_place(reader, fields, part, err));
	TMT_TRY(read_digest(fields[DIGEST], &part->digest, err));
	return read_encoding(reader, fields, part, err);
}

static int check_layout(struct tmt_tensor *tensor, struct tmt_error *err)
{
	/* Upstream checks only these two layouts, so files that break the others exist. */
	if (!tmt_span_is(tensor->native_layout, "dense") &&
	    !tmt_span_is(tensor->native_layout, "zt.sparse_csr/1"))
		return 0;
	if (tmt_layout_check(tensor, err) == 0)
		return 0;
	/* Upstream has no size rule for types that only we know, such as i4. */
	TMT_FOR_PARTS(part, tensor)
		if (part->dtype->stored_as && !is_registered(tmt_part_type_name(part))) {
			part->foreign_type = tmt_part_type_name(part);
			part->dtype = tmt_dtype_storage(part->dtype);
		}
	return tmt_layout_check(tensor, err);
}

static int read_object(struct reader *reader, struct tmt_span name, struct tmt_span entry,
		       struct tmt_error *err)
{
	struct tmt_model *model = reader->input->model;
	struct tmt_tensor tensor = { .key = name };
	struct tmt_span fields[OBJECT_FIELDS];
	if (tmt_cbor_fields(entry, object_keys, fields) > 0)
		tensor.native = entry;
	TMT_TRY(tmt_model_make_shape(model, &tensor, fields[SHAPE], err));
	if (!tmt_cbor_text(fields[LAYOUT], &tensor.native_layout))
		return tmt_malformed(err, "its 'layout' is missing or not text");
	tensor.layout = tmt_layout_from_id(tensor.native_layout);
	TMT_TRY(check_attributes(fields[ATTRIBUTES], err));
	tensor.attributes = fields[ATTRIBUTES];

	if (tmt_cbor_kind(fields[PARTS]) != TMT_CBOR_MAP || tmt_cbor_count(fields[PARTS]) == 0)
		return tmt_malformed(err, "it has no map of 'parts'");
	TMT_TRY(tmt_model_make_parts(model, &tensor, tmt_cbor_count(fields[PARTS]), err));
	struct tmt_part *part = tensor.parts;
	TMT_FOR_CBOR_PAIRS(key, value, fields[PARTS]) {
		TMT_TRY(read_name(key, "a part", &part->name, err));
		TMT_TRY(read_part(reader, value, part++, err));
	}
	TMT_TRY(check_layout(&tensor, err));
	return tmt_model_add(model, &tensor, err);
}

static int read_manifest(struct reader *reader, struct tmt_error *err)
{
	enum { SHARDS, OBJECTS, FILE_ATTRIBUTES, JOURNAL, STATUS, RECORDS, FIELDS };
	static const char *const keys[] = {
		"shards",	   "objects",	       "attributes", TMT_ZT_JOURNAL_KEY,
		TMT_ZT_STATUS_KEY, TMT_ZT_RECORDS_KEY, NULL
	};
	struct tmt_span fields[FIELDS];
	const struct tmt_cbor_rules rules = { true, MAX_DEPTH };
	TMT_TRY(tmt_cbor_check(reader->file->manifest, rules, err));
	tmt_cbor_fields(reader->file->manifest, keys, fields);
	if (fields[RECORDS].bytes) {
		TMT_TRY(tmt_zt_records_replay(reader->input, rules, err));
		tmt_cbor_fields(reader->file->manifest, keys, fields);
	}
	if (tmt_cbor_kind(fields[OBJECTS]) != TMT_CBOR_MAP)
		return tmt_malformed(err, "its manifest has no map of 'objects'");
	TMT_TRY(tmt_model_check_count(tmt_cbor_count(fields[OBJECTS]), err));
	TMT_TRY(check_attributes(fields[FILE_ATTRIBUTES], err));
	reader->input->model->attributes = fields[FILE_ATTRIBUTES];
	TMT_TRY(read_shards(reader, fields[SHARDS], err));

	struct tmt_cbor_cursor cursor = tmt_cbor_enter(fields[OBJECTS]);
	for (struct tmt_span key, entry, name; tmt_cbor_next_pair(&cursor, &key, &entry);) {
		TMT_TRY(read_name(key, "a tensor", &name, err));
		int rc = read_object(reader, name, entry, err);
		if (rc < 0)
			return tmt_fail_in(err, rc, "tensor '%s'", TMT_SHOW(name));
	}
	/* The footer vouches for the manifest, so a journal that fails its own checksum was copied
	 * into it by some other program, and says nothing about this file. */
	tmt_zt_journal_read(reader->file, fields[JOURNAL], TMT_NO_SPAN, err);
	tmt_zt_status_decode(&reader->file->status, fields[STATUS], fields[OBJECTS],
			     fields[FILE_ATTRIBUTES]);
	return check_overlaps(reader, err);
}

static int parse(const struct tmt_format_input *input, struct tmt_error *err)
{
	TMT_BUFFER(blobs);
	return read_manifest(&(struct reader){ input, input->model->zt, &blobs }, err);
}

static int zt2_read(const struct tmt_format_input *input, struct tmt_error *err)
{
	struct tmt_zt_file *file;
	TMT_TRY(tmt_zt_file_new(input, &file, err));
	file->version = &tmt_zt2;
	TMT_BUFFER(blobs);
	struct reader reader = { input, file, &blobs };
	uint8_t footer[FOOTER];
	TMT_TRY(tmt_zt_read_footer(input, footer, FOOTER, TMT_ZT_MAGIC_SIZE + FOOTER, err));
	if (memcmp(footer + AT_MAGIC, MAGIC, TMT_ZT_MAGIC_SIZE) != 0)
		return tmt_fail(err, EUCLEAN, "it does not end with a zTensor footer");
	if (tmt_load_le32(footer + AT_VERSION) != 2)
		return tmt_malformed(err, "zTensor version %" PRIu32 " is not supported",
				     tmt_load_le32(footer + AT_VERSION));

	struct blob manifest = { NULL, tmt_load_le64(footer + AT_OFFSET),
				 tmt_load_le64(footer + AT_LENGTH) };
	uint64_t hash = tmt_load_le64(footer + AT_HASH);
	if (manifest.length == 0) {
		file->why_read_only = "it is a data shard of another zTensor file";
		return manifest.offset || hash ? tmt_fail(err, EUCLEAN, "its footer is damaged") :
						 0;
	}
	int rc = manifest.length > TMT_MAX_HEADER ? 0 : add_blob(&reader, manifest, err);
	if (rc < 0)
		return tmt_fail_in(err, rc == -EBADMSG ? -EUCLEAN : rc, "its manifest");
	TMT_TRY(tmt_zt_load_manifest(input, manifest.offset, manifest.length, err));
	if (tmt_hash(file->manifest.bytes, file->manifest.len, 0) != hash)
		return tmt_fail(err, EUCLEAN, "its manifest does not match the hash in its footer");
	TMT_TRY(read_manifest(&reader, err));
	return tmt_zt_status_apply_all(input->model, err);
}

const struct tmt_format tmt_format_zt2 = {
	.name = "zt2",
	.file_names = { "*.zt" },
	.magics = { MAGIC },
	.read = zt2_read,
};

static void add_part(struct tmt_cbor_map *map, const struct tmt_part *part)
{
	struct tmt_buffer *blob = tmt_cbor_map_key(map, TMT_SPAN("blob"));
	tmt_cbor_add_head(blob, TMT_CBOR_ARRAY, 2);
	tmt_cbor_add_uint(blob, part->offset);
	tmt_cbor_add_uint(blob, part->stored_size);
	tmt_zt_add_type(map, part);
	if (part->shard)
		tmt_zt_add_text(map, "shard", part->shard->name);
	tmt_zt_add_encoding(map, part);
}

static void add_object(struct tmt_buffer *out, const struct tmt_tensor *tensor)
{
	static const struct tmt_zt_object_keys keys = { object_keys, part_keys, "layout", "parts",
							add_part };
	tmt_zt_add_object(out, tensor, &keys, TMT_NO_SPAN);
}

static void make_footer(uint8_t *out, uint64_t footer_offset, struct tmt_span manifest,
			uint64_t offset)
{
	tmt_store_le64(out + AT_OFFSET, offset);
	tmt_store_le64(out + AT_LENGTH, manifest.len);
	tmt_store_le64(out + AT_HASH, tmt_hash(manifest.bytes, manifest.len, 0));
	tmt_store_le64(out + AT_VERSION, 2); /* and the reserved field */
	memcpy(out + AT_MAGIC, tmt_zt2.magic, TMT_ZT_MAGIC_SIZE);
}

#define EMPTY_MANIFEST "\xa1\x67objects\xa0"

const struct tmt_zt_version tmt_zt2 = {
	.name = "2",
	.format = &tmt_format_zt2,
	.magic = MAGIC,
	.footer_size = FOOTER,
	.alignment = ALIGNMENT,
	.manifest_alignment = ALIGNMENT,
	.max_name = MAX_NAME,
	.digest = TMT_DIGEST_XXH3,
	.compressed = &tmt_encoding_seekable_zstd,
	.empty_manifest = { EMPTY_MANIFEST, sizeof(EMPTY_MANIFEST) - 1 },
	.parse = parse,
	.add_object = add_object,
	.make_footer = make_footer,
};
