#include "format/tensorflow/bundle.h"

#include "base/protobuf.h"
#include "format/tensorflow/leveldb.h"
#include "model/expression/chunked.h"
#include "model/expression/packed.h"

#include <stdio.h>

/* The numbers of the fields that are used, by message. */
enum { SHARD_COUNT = 1, ENDIANNESS = 2, VERSION = 3 };
enum { TYPE = 1, SHAPE, SHARD, OFFSET, SIZE, CRC, SLICE };
enum { SHAPE_AXIS = 2, AXIS_SIZE = 1, SLICE_EXTENT = 1, EXTENT_START = 1, EXTENT_LENGTH = 2 };

enum { TYPE_STRING = 7, TYPE_RESOURCE = 20, MAX_SHARDS = 99999 };
#define VALUE_SUFFIX "/.ATTRIBUTES/VARIABLE_VALUE"

static const char *const dtypes[] = {
	[1] = "f32",	     [2] = "f64",	 [3] = "i32",	       [4] = "u8",
	[5] = "i16",	     [6] = "i8",	 [8] = "complex64",    [9] = "i64",
	[10] = "bool",	     [11] = "i8",	 [12] = "u8",	       [13] = "i32",
	[14] = "bf16",	     [15] = "i16",	 [16] = "u16",	       [17] = "u16",
	[18] = "complex128", [19] = "f16",	 [22] = "u32",	       [23] = "u64",
	[24] = "f8_e5m2",    [25] = "f8_e4m3fn", [26] = "f8_e4m3fnuz", [28] = "f8_e5m2fnuz",
	[29] = "i4",	     [30] = "u4",	 [31] = "i2",	       [32] = "u2",
};

struct data_file {
	const char *path; /* NULL until a tensor lies in it */
	uint64_t size;
};

struct bundle {
	struct tmt_model *model;
	struct tmt_fileset *files;
	struct tmt_span prefix;
	struct tmt_buffer entries; /* struct tmt_leveldb_entry */
	bool *is_used;		   /* for each entry: whether it is a slice that a tensor lists */
	struct data_file *shards;
	uint64_t shard_count;
	bool is_big_endian;
};

/* The bytes of a tensor or a slice. It lies in the arena of the files. */
struct piece {
	struct tmt_fileset *files;
	const char *path;
	const struct tmt_dtype *dtype;
	uint64_t offset, size;
	uint32_t crc;
	bool is_big_endian;
};

struct entry {
	uint64_t numbers[SLICE]; /* by field */
	size_t rank, slice_count;
	uint64_t shape[TMT_MAX_RANK];
};

struct field {
	struct tmt_protobuf_field head;
	struct tmt_span body;
};

/* False at the end of the message, and where it is damaged, which leaves some of it. */
static bool take_field(struct tmt_span *message, struct field *out)
{
	struct tmt_span rest = *message;
	if (!tmt_protobuf_take_field(&rest, &out->head))
		return false;
	uint64_t len = out->head.wire_type == TMT_WIRE_BYTES ? out->head.value : 0;
	if (len > rest.len)
		return false;
	out->body = (struct tmt_span){ rest.bytes, len };
	*message = tmt_span_after(rest, len);
	return true;
}

static uint64_t number_or(struct tmt_span message, unsigned number, uint64_t otherwise)
{
	for (struct field field; take_field(&message, &field);)
		if (field.head.number == number)
			otherwise = field.head.value;
	return otherwise;
}

bool tmt_tf_probe(struct tmt_span head, uint64_t size)
{
	if (head.len < 3 || head.bytes[0] || head.bytes[1] || (uint8_t)head.bytes[2] > head.len - 3)
		return false;
	struct tmt_span header = { head.bytes + 3, (uint8_t)head.bytes[2] };
	struct field field = { 0 };
	bool starts_well = take_field(&header, &field) && field.head.number == SHARD_COUNT;
	while (field.head.number < VERSION && take_field(&header, &field))
		;
	return starts_well && field.head.number == VERSION && field.body.len > 0 && header.len == 0;
}

static int parse_entry(struct tmt_span message, struct entry *out, struct tmt_error *err)
{
	*out = (struct entry){ 0 };
	for (struct field field, axis; take_field(&message, &field);) {
		if (field.head.number < TMT_COUNT(out->numbers))
			out->numbers[field.head.number] = field.head.value;
		out->slice_count += field.head.number == SLICE;
		while (field.head.number == SHAPE && take_field(&field.body, &axis)) {
			if (axis.head.number != SHAPE_AXIS)
				continue;
			TMT_TRY(tmt_format_check_rank(out->rank + 1, err));
			out->shape[out->rank++] = number_or(axis.body, AXIS_SIZE, 0);
		}
	}
	return message.len ? tmt_malformed(err, "its entry in the index is damaged") : 0;
}

static int open_piece(struct tmt_runtime *runtime, const struct tmt_chunks *chunks,
		      struct tmt_chunk_place place, struct tmt_stream **out, struct tmt_error *err)
{
	const struct piece *piece = place.box->item;
	TMT_AUTOSOURCE struct tmt_source *file = NULL;
	char digest[TMT_DIGEST_TEXT_MAX];
	TMT_TRY(tmt_fileset_open(piece->files, piece->path, &file, err));
	struct tmt_part part = tmt_part_of_range(file, piece->offset, piece->size);
	snprintf(digest, sizeof(digest), "crc32c:0x%08" PRIX32, piece->crc);
	part.digest = tmt_span_of(digest);
	struct tmt_array array = { .dtype = piece->dtype,
				   .rank = 1,
				   .shape = { piece->size / chunks->element_size },
				   .steps = { 1 },
				   .is_big_endian = piece->is_big_endian };
	return tmt_array_open(runtime, &array, part, out, err);
}

/* A data file that is missing or cut short refuses the checkpoint. */
static int check_range(struct bundle *bundle, const struct entry *entry, struct tmt_error *err)
{
	uint64_t shard = entry->numbers[SHARD], offset = entry->numbers[OFFSET];
	if (shard >= bundle->shard_count || !tmt_within(offset, entry->numbers[SIZE], INT64_MAX))
		return tmt_malformed(err, "it lies outside the data files");
	struct data_file *file = &bundle->shards[shard];
	if (!file->path) {
		file->path = tmt_arena_printf(
			&bundle->files->arena, "%.*s.data-%05" PRIu64 "-of-%05" PRIu64,
			(int)bundle->prefix.len, bundle->prefix.bytes, shard, bundle->shard_count);
		if (!file->path)
			return tmt_fail_memory(err);
		TMT_TRY(tmt_fileset_examine(bundle->files, file->path, &file->size, err));
	}
	uint64_t end = offset + entry->numbers[SIZE];
	if (end <= file->size)
		return 0;
	int rc = tmt_format_cut_short(file->size, end, err);
	return tmt_fail_in(err, rc, "%s", TMT_SHOW(tmt_span_of(file->path)));
}

static int place_box(struct bundle *bundle, const struct entry *entry,
		     const struct tmt_dtype *dtype, const uint64_t *start, struct tmt_box *out,
		     struct tmt_error *err)
{
	struct tmt_arena *arena = &bundle->files->arena;
	uint64_t count, size;
	if (!tmt_tensor_count(&(struct tmt_tensor){ .shape = entry->shape, .rank = entry->rank },
			      &count) ||
	    !tmt_dtype_size(dtype, count, &size) || size != entry->numbers[SIZE])
		return tmt_malformed(err, "its data does not have the size of its shape");
	TMT_TRY(check_range(bundle, entry, err));
	struct piece piece = { .files = bundle->files,
			       .path = bundle->shards[entry->numbers[SHARD]].path,
			       .dtype = dtype,
			       .offset = entry->numbers[OFFSET],
			       .size = size,
			       .crc = tmt_leveldb_unmask((uint32_t)entry->numbers[CRC]),
			       .is_big_endian = bundle->is_big_endian };
	*out = (struct tmt_box){ tmt_arena_dup(arena, start, entry->rank * sizeof(*start)),
				 tmt_arena_dup(arena, entry->shape, entry->rank * sizeof(*start)),
				 tmt_arena_dup(arena, &piece, sizeof(piece)) };
	return out->start && out->shape && out->item ? 0 : tmt_fail_memory(err);
}

/* A number that sorts as bytes: big-endian in the fewest bytes, after a 1 bit for each of those. */
static void add_ordered(struct tmt_buffer *key, uint64_t number)
{
	unsigned len = 1;
	while (len < 10 && number >> (7 * len - 1))
		len++;
	unsigned __int128 code = (unsigned __int128)((1U << len) - 1) << 7 * len | number;
	while (len-- > 0)
		tmt_buffer_add_byte(key, (uint8_t)(code >> 8 * len));
}

static void start_slice_key(struct tmt_buffer *key, struct tmt_span name, size_t rank)
{
	tmt_buffer_add_byte(key, 0);
	for (size_t i = 0; i < name.len; i++) {
		uint8_t byte = (uint8_t)name.bytes[i];
		tmt_buffer_add_byte(key, byte);
		if (byte == 0 || byte == 0xff)
			tmt_buffer_add_byte(key, byte ^ 0xff);
	}
	tmt_buffer_add(key, (uint8_t[]){ 0, 1, rank > 0, (uint8_t)rank }, rank ? 4 : 3);
}

static int place_slice(struct bundle *bundle, struct tmt_span name, const struct entry *whole,
		       struct tmt_span slice, const struct tmt_dtype *dtype, struct tmt_box *out,
		       struct tmt_error *err)
{
	enum { WHOLE_AXIS = 0x7f };
	uint64_t start[TMT_MAX_RANK], shape[TMT_MAX_RANK];
	size_t rank = 0;
	TMT_BUFFER(key);
	start_slice_key(&key, name, whole->rank);
	for (struct field extent; rank < whole->rank && take_field(&slice, &extent); rank++) {
		uint64_t length = number_or(extent.body, EXTENT_LENGTH, UINT64_MAX);
		add_ordered(&key, start[rank] = number_or(extent.body, EXTENT_START, 0));
		if (length == UINT64_MAX)
			tmt_buffer_add_byte(&key, WHOLE_AXIS);
		else
			add_ordered(&key, length);
		shape[rank] = length == UINT64_MAX ? whole->shape[rank] : length;
	}
	TMT_TRY(tmt_buffer_check(&key, err));
	const struct tmt_leveldb_entry *found =
		tmt_leveldb_find(&bundle->entries, tmt_buffer_span(&key));
	if (rank != whole->rank || slice.len > 0 || !found)
		return tmt_malformed(err, "the index lacks one of its slices");
	bundle->is_used[found - TMT_ITEMS(&bundle->entries, struct tmt_leveldb_entry)] = true;
	struct entry entry;
	TMT_TRY(parse_entry(found->value, &entry, err));
	if (entry.numbers[TYPE] != whole->numbers[TYPE] || entry.rank != rank ||
	    memcmp(entry.shape, shape, rank * sizeof(*shape)) != 0)
		return tmt_malformed(err, "one of its slices has another type or shape");
	return place_box(bundle, &entry, dtype, start, out, err);
}

static int make_part(struct bundle *bundle, const struct tmt_leveldb_entry *stored,
		     const struct entry *entry, const struct tmt_dtype *dtype, struct tmt_part *out,
		     struct tmt_error *err)
{
	static const uint64_t origin[TMT_MAX_RANK];
	TMT_AUTOFREE struct tmt_box *boxes = calloc(entry->slice_count + 1, sizeof(*boxes));
	struct tmt_chunks chunks = { .rank = entry->rank,
				     .shape = entry->shape,
				     .boxes = boxes,
				     .open = open_piece,
				     .has_checksums = true };
	if (!boxes)
		return tmt_fail_memory(err);
	if (entry->slice_count == 0)
		TMT_TRY(place_box(bundle, entry, dtype, origin, &boxes[chunks.box_count++], err));
	struct tmt_span message = stored->value;
	for (struct field field; take_field(&message, &field);)
		if (field.head.number == SLICE)
			TMT_TRY(place_slice(bundle, stored->key, entry, field.body, dtype,
					    &boxes[chunks.box_count++], err));
	return tmt_chunked_part(bundle->files, dtype, chunks, out, err);
}

static int add_tensor(struct bundle *bundle, const struct tmt_leveldb_entry *stored,
		      struct tmt_error *err)
{
	struct tmt_model *model = bundle->model;
	struct tmt_span name = stored->key;
	struct entry entry;
	name.len -= tmt_span_ends(name, VALUE_SUFFIX) ? strlen(VALUE_SUFFIX) : 0;
	TMT_TRY(parse_entry(stored->value, &entry, err));
	uint64_t type = entry.numbers[TYPE];
	const struct tmt_dtype *dtype =
		tmt_dtype_of(type < TMT_COUNT(dtypes) ? dtypes[type] : NULL);
	if (type == TYPE_STRING || type == TYPE_RESOURCE)
		return tmt_model_skip_object(model, name, "it holds strings or handles", err);
	if (!dtype)
		return tmt_model_skip(model, name, "it is a variant, or its type is unknown", err);
	struct tmt_part part;
	TMT_TRY(make_part(bundle, stored, &entry, dtype->bits < 8 ? tmt_u8 : dtype, &part, err));
	if (dtype->bits < 8)
		TMT_TRY(tmt_part_pack(&part, dtype, &model->arena, err));
	return tmt_model_add_file(model, name, entry.shape, entry.rank, part, err);
}

static int read_header(struct bundle *bundle, struct tmt_error *err)
{
	const struct tmt_leveldb_entry *header = tmt_leveldb_find(&bundle->entries, TMT_SPAN(""));
	if (!header)
		return tmt_malformed(err, "it is not the index of a TensorFlow checkpoint");
	bundle->shard_count = number_or(header->value, SHARD_COUNT, 0);
	bundle->is_big_endian = number_or(header->value, ENDIANNESS, 0);
	if (bundle->shard_count > MAX_SHARDS)
		return tmt_fail(err, EFBIG, "it has more data files than the limit of 99,999");
	bundle->shards = calloc(bundle->shard_count + 1, sizeof(*bundle->shards));
	bundle->is_used =
		calloc(TMT_ITEM_COUNT(&bundle->entries, struct tmt_leveldb_entry), sizeof(bool));
	return bundle->shards && bundle->is_used ? 0 : tmt_fail_memory(err);
}

/* Slices sort first, and are looked at last. */
static int add_entries(struct bundle *bundle, struct tmt_error *err)
{
	const struct tmt_leveldb_entry *first =
		TMT_ITEMS(&bundle->entries, struct tmt_leveldb_entry);
	TMT_FOR_ITEMS(const struct tmt_leveldb_entry, stored, &bundle->entries) {
		/* The object graph only says how to restore the variables. */
		if (stored->key.len == 0 || stored->key.bytes[0] == '\0' ||
		    tmt_span_is(stored->key, "_CHECKPOINTABLE_OBJECT_GRAPH"))
			continue;
		int rc = add_tensor(bundle, stored, err);
		if (rc < 0)
			return tmt_fail_in(err, rc, "tensor '%s'", TMT_SHOW(stored->key));
	}
	TMT_FOR_ITEMS(const struct tmt_leveldb_entry, stored, &bundle->entries)
		if (stored->key.len > 0 && stored->key.bytes[0] == '\0' &&
		    !bundle->is_used[stored - first] &&
		    number_or(stored->value, TYPE, 0) != TYPE_STRING)
			TMT_TRY(tmt_model_skip_damaged(
				bundle->model, tmt_span_after(stored->key, 1),
				"it is a slice of no tensor that is served", err));
	return 0;
}

static void bundle_free(struct bundle *bundle)
{
	tmt_buffer_free(&bundle->entries);
	free(bundle->is_used);
	free(bundle->shards);
}

int tmt_tf_read_bundle(struct tmt_runtime *runtime, struct tmt_model *model,
		       struct tmt_source *index, struct tmt_fileset *files, struct tmt_span prefix,
		       struct tmt_error *err)
{
	TMT_CLEANUP(bundle_free)
	struct bundle bundle = { .model = model, .files = files, .prefix = prefix };
	TMT_ARENA(keys);
	TMT_TRY(tmt_format_check_header_size(index->size, err));
	TMT_AUTOFREE char *bytes = malloc(index->size + 1);
	if (!bytes)
		return tmt_fail_memory(err);
	TMT_TRY(tmt_source_read(index, bytes, index->size, 0, err));
	TMT_TRY(tmt_leveldb_read((struct tmt_span){ bytes, index->size },
				 !runtime->ignores_checksums, &keys, &bundle.entries, err));
	TMT_TRY(read_header(&bundle, err));
	return add_entries(&bundle, err);
}
