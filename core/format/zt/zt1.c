/* zTensor 0.1, 1.0, 1.1 and 1.2: a magic, aligned blobs, a CBOR manifest, and a trailer with the
 * manifest's length. A broken schema refuses the file; a bad blob costs only its tensor. */
#include "format/zt/records.h"
#include "model/layout.h"

#define MAGIC_0 "ZTEN0001"
#define MAGIC_1 "ZTEN1000"

enum { ALIGNMENT = 64, LENGTH_BYTES = 8, TRAILER = LENGTH_BYTES + TMT_ZT_MAGIC_SIZE };

enum { SHAPE, FORMAT, ATTRIBUTES, COMPONENTS, OBJECT_FIELDS };
static const char *const object_keys[] = { "shape", "format", "attributes", "components", NULL };

enum { DTYPE, TYPE, OFFSET, LENGTH, DECODED_LENGTH, ENCODING, DIGEST, PART_FIELDS };
static const char *const part_keys[] = {
	"dtype", "type", "offset", "length", "uncompressed_length", "encoding", "digest", NULL,
};

struct reader {
	const struct tmt_format_input *input;
	struct tmt_zt_file *file;
	enum { V0_1, V1_0, V1_1 } version; /* 1.2 is read as 1.1 */
	uint64_t measured_bytes;	   /* stored bytes decoded so far to find sizes */
};

/* Marks a compressed part whose decoded size is still to be found. */
#define UNKNOWN_SIZE UINT64_MAX

static bool is_given(struct tmt_span item)
{
	return item.bytes && !tmt_cbor_is_null(item);
}

static int read_text(struct tmt_span item, const char *key, bool needed, struct tmt_span *out,
		     struct tmt_error *err)
{
	*out = TMT_NO_SPAN;
	if ((needed || is_given(item)) && !tmt_cbor_text(item, out))
		return tmt_malformed(err, "its '%s' is missing or not text", key);
	return 0;
}

static int read_attributes(struct tmt_span map, struct tmt_span *out, struct tmt_error *err)
{
	if (!is_given(map))
		return 0;
	bool valid = tmt_cbor_kind(map) == TMT_CBOR_MAP;
	TMT_FOR_CBOR_PAIRS(key, value, map)
		valid &= tmt_cbor_kind(key) == TMT_CBOR_TEXT;
	*out = map;
	return valid ? 0 : tmt_malformed(err, "its 'attributes' are not a map with text keys");
}

static int read_type(const struct tmt_span *fields, struct tmt_part *part, struct tmt_error *err)
{
	struct tmt_span name, logical;
	TMT_TRY(read_text(fields[DTYPE], "dtype", true, &name, err));
	TMT_TRY(read_text(fields[TYPE], "type", false, &logical, err));
	/* This takes the long names of 0.1 and 1.0, and the dtypes that only 1.1's text has. */
	part->dtype = tmt_dtype_parse(name);
	if (!part->dtype)
		return tmt_malformed(err, "'%s' is not a dtype of zTensor 1", TMT_SHOW(name));
	if (logical.bytes && !tmt_span_is(logical, part->dtype->name))
		tmt_zt_set_type(part, tmt_dtype_storage(part->dtype), logical);
	return 0;
}

static int read_part(struct reader *reader, const struct tmt_span *fields, struct tmt_part *part,
		     struct tmt_error *err)
{
	struct tmt_span encoding;
	TMT_TRY(read_text(fields[ENCODING], "encoding", false, &encoding, err));
	TMT_TRY(read_text(fields[DIGEST], "digest", false, &part->digest, err));
	if (!tmt_cbor_uint(fields[OFFSET], &part->offset) ||
	    !tmt_cbor_uint(fields[LENGTH], &part->stored_size))
		return tmt_malformed(err, "its offset or length is missing or not a number");
	part->source = reader->input->source;
	part->digest_is_of_stored = true;

	if (!encoding.bytes || tmt_span_is(encoding, "raw")) {
		part->encoding = &tmt_encoding_raw;
		part->size = part->stored_size;
	} else if (tmt_span_is(encoding, "zstd")) {
		part->encoding = &tmt_encoding_zstd;
		if (!tmt_cbor_uint(fields[DECODED_LENGTH], &part->size))
			part->size = UNKNOWN_SIZE;
	} else {
		return tmt_malformed(err, "its encoding '%s' is neither raw nor zstd",
				     TMT_SHOW(encoding));
	}

	if (part->stored_size == 0)
		return 0;
	if (!tmt_within(part->offset, part->stored_size, reader->file->manifest_offset)) {
		part->fault = TMT_SPAN("its bytes lie beyond the end of the file's data");
		/* An append would put other bytes there, and they would pass for this tensor's. */
		reader->file->why_read_only = "one of its tensors lies beyond the end of its data";
	} else if (part->offset == 0 || part->offset % ALIGNMENT) {
		part->fault = TMT_SPAN("its offset is not a positive multiple of 64");
	} else {
		reader->file->blobs_end =
			tmt_max(reader->file->blobs_end, part->offset + part->stored_size);
	}
	return 0;
}

static int find_size(struct reader *reader, const struct tmt_tensor *tensor, struct tmt_part *part,
		     struct tmt_error *err)
{
	uint64_t elements;
	if (tmt_span_equal(tensor->layout, TMT_DENSE) && tmt_tensor_is_file(tensor) &&
	    !part->foreign_type.bytes && tmt_tensor_count(tensor, &elements) &&
	    tmt_dtype_size(part->dtype, elements, &part->size))
		return 0;
	TMT_AUTOSTREAM struct tmt_stream *stored = NULL;
	part->size = part->stored_size; /* if it stays unknown, a read must still reach the fault */
	TMT_TRY(tmt_part_open_stored(reader->input->runtime, part, &stored, err));
	/* Any number of parts may point at one blob, and each would have it decoded again. */
	if ((reader->measured_bytes += part->stored_size) / 8 > reader->input->size)
		return tmt_malformed(err,
				     "it does not give its size, and too many share its bytes");
	return tmt_decoder_measure(
		(struct tmt_decoder){ .stored = stored, .codec = &tmt_codec_zstd }, &part->size,
		err);
}

static int add_tensor(struct reader *reader, struct tmt_tensor *tensor, struct tmt_error *err)
{
	struct tmt_model *model = reader->input->model;
	tensor->layout = tmt_layout_from_id(tensor->native_layout);
	if (tensor->part_count == 0)
		return tmt_model_skip_damaged(model, tensor->key, "it has no components", err);

	TMT_FOR_PARTS(part, tensor) {
		int rc = part->size == UNKNOWN_SIZE ? find_size(reader, tensor, part, err) : 0;
		if (rc == 0 && tmt_span_equal(tensor->layout, TMT_DENSE) &&
		    tmt_tensor_is_file(tensor))
			rc = tmt_layout_check(tensor, err);
		if (rc == -EBADMSG)
			rc = tmt_model_set_fault(model, part, err->text, err);
		TMT_TRY(rc);
	}
	return tmt_model_add(model, tensor, err);
}

/* In 1.0 the dtype is the tensor's, and belongs to only one of its components. */
static int read_type_1_0(struct tmt_span entry, struct tmt_part *part, struct tmt_error *err)
{
	struct tmt_span fields[PART_FIELDS] = { [DTYPE] = tmt_cbor_get(entry, "dtype") };
	TMT_TRY(read_type(fields, part, err));
	if (tmt_span_is(part->name, "indices") || tmt_span_is(part->name, "indptr") ||
	    tmt_span_is(part->name, "coords"))
		part->dtype = tmt_dtype_of("u64");
	else if (!tmt_span_is(part->name, "data") && !tmt_span_is(part->name, "values"))
		part->dtype = tmt_u8;
	return 0;
}

static int read_object(struct reader *reader, struct tmt_span name, struct tmt_span entry,
		       struct tmt_error *err)
{
	struct tmt_model *model = reader->input->model;
	struct tmt_tensor tensor = { .key = name };
	struct tmt_span fields[OBJECT_FIELDS], part_fields[PART_FIELDS];
	if (tmt_cbor_fields(entry, object_keys, fields) > 0)
		tensor.native = entry;
	TMT_TRY(tmt_model_make_shape(model, &tensor, fields[SHAPE], err));
	TMT_TRY(read_text(fields[FORMAT], "format", true, &tensor.native_layout, err));
	TMT_TRY(read_attributes(fields[ATTRIBUTES], &tensor.attributes, err));
	if (tmt_cbor_kind(fields[COMPONENTS]) != TMT_CBOR_MAP)
		return tmt_malformed(err, "it has no map of 'components'");
	TMT_TRY(tmt_model_make_parts(model, &tensor, tmt_cbor_count(fields[COMPONENTS]), err));

	struct tmt_part *part = tensor.parts;
	TMT_FOR_CBOR_PAIRS(key, value, fields[COMPONENTS]) {
		TMT_TRY(read_text(key, "component name", true, &part->name, err));
		if (tmt_cbor_fields(value, part_keys, part_fields) > 0)
			part->native = value;
		TMT_TRY(reader->version == V1_0 ? read_type_1_0(entry, part, err) :
						  read_type(part_fields, part, err));
		TMT_TRY(read_part(reader, part_fields, part++, err));
	}
	return add_tensor(reader, &tensor, err);
}

static int read_objects(struct reader *reader, struct tmt_error *err)
{
	enum {
		OBJECTS,
		TENSORS,
		VERSION,
		FILE_ATTRIBUTES,
		JOURNAL,
		PADDING,
		STATUS,
		RECORDS,
		FIELDS
	};
	static const char *const keys[] = {
		"objects",	   "tensors",	       "version",
		"attributes",	   TMT_ZT_JOURNAL_KEY, TMT_ZT_PADDING_KEY,
		TMT_ZT_STATUS_KEY, TMT_ZT_RECORDS_KEY, NULL,
	};
	struct tmt_span fields[FIELDS], version;
	tmt_cbor_fields(reader->file->manifest, keys, fields);
	if (tmt_zt_journal_read(reader->file, fields[JOURNAL], fields[PADDING], err) < 0)
		return -EUCLEAN;
	if (fields[RECORDS].bytes) {
		TMT_TRY(tmt_zt_records_replay(
			reader->input, (struct tmt_cbor_rules){ false, TMT_MAX_NESTING }, err));
		tmt_cbor_fields(reader->file->manifest, keys, fields);
	}
	struct tmt_span objects = fields[reader->version == V1_0 ? TENSORS : OBJECTS];
	if (tmt_cbor_kind(objects) != TMT_CBOR_MAP)
		return tmt_malformed(err, "its manifest has no map of tensors");
	TMT_TRY(tmt_model_check_count(tmt_cbor_count(objects), err));
	TMT_TRY(read_text(fields[VERSION], "version", true, &version, err));
	TMT_TRY(read_attributes(fields[FILE_ATTRIBUTES], &reader->input->model->attributes, err));
	if (reader->version == V1_1 && tmt_span_starts(version, "1.2"))
		reader->file->why_read_only = NULL;
	if (reader->version == V1_1)
		tmt_zt_status_decode(&reader->file->status, fields[STATUS], objects,
				     fields[FILE_ATTRIBUTES]);

	struct tmt_cbor_cursor cursor = tmt_cbor_enter(objects);
	for (struct tmt_span key, entry, name; tmt_cbor_next_pair(&cursor, &key, &entry);) {
		TMT_TRY(read_text(key, "tensor name", true, &name, err));
		int rc = read_object(reader, name, entry, err);
		if (rc < 0)
			return tmt_fail_in(err, rc, "tensor '%s'", TMT_SHOW(name));
	}
	return 0;
}

static int read_entry_0_1(struct reader *reader, struct tmt_span entry, struct tmt_tensor *tensor,
			  struct tmt_error *err)
{
	enum { NAME, DIMS, LAYOUT, ORDER, KIND, START, SIZE, CODING, CHECKSUM, FIELDS };
	static const char *const keys[] = {
		"name",	  "shape", "layout",   "data_endianness", "dtype",
		"offset", "size",  "encoding", "checksum",	  NULL,
	};
	struct tmt_model *model = reader->input->model;
	struct tmt_span fields[FIELDS];
	size_t others = tmt_cbor_fields(entry, keys, fields);
	TMT_TRY(read_text(fields[NAME], "name", true, &tensor->key, err));
	TMT_TRY(read_text(fields[LAYOUT], "layout", false, &tensor->native_layout, err));
	if (!tensor->native_layout.bytes)
		tensor->native_layout = TMT_DENSE;
	/* The keys that the format does not define are the tensor's attributes. */
	if (others > 0) {
		TMT_CBOR_MAP(map);
		tmt_cbor_map_copy_others(&map, entry, keys);
		TMT_TRY(tmt_model_keep_map(model, &map, &tensor->attributes, err));
		TMT_TRY(read_attributes(tensor->attributes, &tensor->attributes, err));
	}
	TMT_TRY(tmt_model_make_shape(model, tensor, fields[DIMS], err));
	TMT_TRY(tmt_model_make_parts(model, tensor, 1, err));

	const struct tmt_span part_fields[PART_FIELDS] = {
		[DTYPE] = fields[KIND],	     [OFFSET] = fields[START],	  [LENGTH] = fields[SIZE],
		[ENCODING] = fields[CODING], [DIGEST] = fields[CHECKSUM],
	};
	struct tmt_part *part = tensor->parts;
	part->name = TMT_DATA;
	TMT_TRY(read_type(part_fields, part, err));
	TMT_TRY(read_part(reader, part_fields, part, err));
	if (!tmt_span_equal(tensor->native_layout, TMT_DENSE))
		part->dtype = tmt_u8; /* one blob of indices and values together */
	else if (tmt_cbor_text_is(fields[ORDER], "big") && part->encoding == &tmt_encoding_raw)
		part->words = (struct tmt_word_change){
			.width = (uint8_t)(tmt_dtype_storage(part->dtype)->bits / 8),
			.reverses = part->dtype->bits > 8
		};
	return add_tensor(reader, tensor, err);
}

static int read_list_0_1(struct reader *reader, struct tmt_error *err)
{
	struct tmt_span list = reader->file->manifest;
	if (tmt_cbor_kind(list) != TMT_CBOR_ARRAY)
		return tmt_malformed(err, "its manifest is not a list of tensors");
	TMT_TRY(tmt_model_check_count(tmt_cbor_count(list), err));
	TMT_FOR_CBOR_ITEMS(entry, list) {
		struct tmt_tensor tensor = { 0 };
		int rc = read_entry_0_1(reader, entry, &tensor, err);
		if (rc < 0)
			return tmt_fail_in(err, rc, "tensor '%s'", TMT_SHOW(tensor.key));
	}
	return 0;
}

static int compare_names(const void *left, const void *right)
{
	const struct tmt_tensor *a = *(struct tmt_tensor *const *)left;
	const struct tmt_tensor *b = *(struct tmt_tensor *const *)right;
	int order = tmt_span_compare(a->key, b->key);
	return order ? order : tmt_order((uintptr_t)a, (uintptr_t)b);
}

/* Upstream takes the last tensor of a name (0.1, the first). The others are served too, but the
 * plain path goes to whichever comes first, so upstream's choice moves to the front. */
static int order_repeats(struct reader *reader, struct tmt_error *err)
{
	struct tmt_model *model = reader->input->model;
	size_t count = tmt_model_count(model);
	TMT_AUTOFREE struct tmt_tensor **sorted = calloc(count + 1, sizeof(struct tmt_tensor *));
	if (!sorted)
		return tmt_fail_memory(err);
	for (size_t i = 0; i < count; i++)
		sorted[i] = tmt_model_at(model, i);
	qsort(sorted, count, sizeof(struct tmt_tensor *), compare_names);
	for (size_t i = count; i-- > 1;) {
		if (!tmt_span_equal(sorted[i - 1]->key, sorted[i]->key))
			continue;
		TMT_SWAP(*sorted[i], *sorted[i - 1]);
		reader->file->why_read_only = "two of its tensors have the same name";
	}
	return 0;
}

static int check_manifest(struct reader *reader, struct tmt_error *err)
{
	struct tmt_zt_file *file = reader->file;
	int has_chunks = tmt_cbor_check(file->manifest,
					(struct tmt_cbor_rules){ false, TMT_MAX_NESTING }, err);
	if (has_chunks <= 0)
		return has_chunks < 0 ? tmt_fail_in(err, -EUCLEAN, "its manifest") : 0;
	TMT_BUFFER(joined);
	file->manifest_is_normalized = true;
	tmt_cbor_normalize(&joined, file->manifest, false);
	return tmt_model_keep(reader->input->model, &joined, &file->manifest, err);
}

static int parse(const struct tmt_format_input *input, struct tmt_error *err)
{
	struct reader reader = { .input = input, .file = input->model->zt, .version = V1_1 };
	TMT_TRY(check_manifest(&reader, err));
	TMT_TRY(read_objects(&reader, err));
	return order_repeats(&reader, err);
}

static int zt1_read(const struct tmt_format_input *input, struct tmt_error *err)
{
	struct reader reader = { .input = input };
	char magic[TMT_ZT_MAGIC_SIZE], trailer[TRAILER];
	TMT_TRY(tmt_zt_read_footer(input, trailer, TRAILER, TRAILER, err));
	TMT_TRY(tmt_source_read(input->source, magic, sizeof(magic), 0, err));
	reader.version = memcmp(magic, MAGIC_0, sizeof(magic)) == 0		     ? V0_1 :
			 memcmp(trailer + LENGTH_BYTES, MAGIC_1, sizeof(magic)) == 0 ? V1_1 :
										       V1_0;
	TMT_TRY(tmt_zt_file_new(input, &reader.file, err));
	reader.file->version = reader.version == V1_1 ? &tmt_zt12 : NULL;
	reader.file->why_read_only = "only versions 2 and 1.2 of zTensor are written in place";

	size_t trailer_size = reader.version == V1_1 ? TRAILER : LENGTH_BYTES;
	uint64_t end = input->size - trailer_size;
	uint64_t len = tmt_load_le64(trailer + TRAILER - trailer_size);
	if (len == 0 && reader.version == V0_1 && input->size == TRAILER)
		return 0;
	if (len == 0 || end < sizeof(magic) || len > end - sizeof(magic))
		return tmt_fail(err, EUCLEAN, "it does not end with a zTensor trailer");
	TMT_TRY(tmt_zt_load_manifest(input, end - len, len, err));
	TMT_TRY(check_manifest(&reader, err));
	if (reader.version == V0_1) {
		TMT_TRY(read_list_0_1(&reader, err));
	} else {
		TMT_TRY(read_objects(&reader, err));
		TMT_TRY(order_repeats(&reader, err));
	}
	return tmt_zt_status_apply_all(input->model, err);
}

const struct tmt_format tmt_format_zt1 = {
	.name = "zt1",
	.file_names = { "*.zt" },
	.magics = { MAGIC_0, MAGIC_1 },
	.read = zt1_read,
};

static void add_part(struct tmt_cbor_map *map, const struct tmt_part *part)
{
	if (tmt_dtype_is(part->dtype, "bool"))
		tmt_zt_add_text(map, "dtype", TMT_SPAN("bool"));
	else
		tmt_zt_add_type(map, part);
	tmt_cbor_add_uint(tmt_cbor_map_key(map, TMT_SPAN("offset")), part->offset);
	tmt_cbor_add_uint(tmt_cbor_map_key(map, TMT_SPAN("length")), part->stored_size);
	if (part->encoding != &tmt_encoding_raw) {
		tmt_zt_add_text(map, "encoding", TMT_SPAN("zstd"));
		tmt_cbor_add_uint(tmt_cbor_map_key(map, TMT_SPAN("uncompressed_length")),
				  part->size);
	}
}

static void add_object(struct tmt_buffer *out, const struct tmt_tensor *tensor)
{
	static const struct tmt_zt_object_keys keys = { object_keys, part_keys, "format",
							"components", add_part };
	bool is_sparse = tmt_span_is(tensor->layout, "sparse_csr") ||
			 tmt_span_is(tensor->layout, "sparse_coo");
	tmt_zt_add_object(out, tensor, &keys, is_sparse ? tensor->layout : TMT_NO_SPAN);
}

static void make_footer(uint8_t *out, uint64_t footer_offset, struct tmt_span manifest,
			uint64_t offset)
{
	tmt_store_le64(out, footer_offset - offset);
	memcpy(out + LENGTH_BYTES, tmt_zt12.magic, TMT_ZT_MAGIC_SIZE);
}

#define EMPTY_MANIFEST                                                                             \
	"\xa2\x67version\x65"                                                                      \
	"1.2.0\x67objects\xa0"

const struct tmt_zt_version tmt_zt12 = {
	.name = "1.2",
	.format = &tmt_format_zt1,
	.magic = MAGIC_1,
	.footer_size = TRAILER,
	.alignment = ALIGNMENT,
	.manifest_alignment = 1,
	.manifest_meets_footer = true,
	.max_name = SIZE_MAX,
	/* Upstream 1.2 checks this kind, and would let XXH3 pass unchecked. */
	.digest = TMT_DIGEST_CRC32C,
	.digest_is_of_stored = true,
	.compressed = &tmt_encoding_zstd,
	.empty_manifest = { EMPTY_MANIFEST, sizeof(EMPTY_MANIFEST) - 1 },
	.parse = parse,
	.add_object = add_object,
	.make_footer = make_footer,
};
