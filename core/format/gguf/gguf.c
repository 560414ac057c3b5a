/* GGUF 2 and 3: typed metadata, a table of tensors, then their aligned data. A large model may be
 * split into files that are each a GGUF of their own. */
#include "base/log.h"
#include "base/path.h"
#include "format/cursor.h"
#include "format/gguf/limits.h"
#include "format/gguf/types.h"
#include "format/metadata.h"
#include "model/array.h"
#include "model/block_type.h"
#include "stream/codec/wrapped.h"

#include <stdio.h>

enum { SHORTEST_PAIR = 8 + 4 + 1 };

struct table_entry {
	struct tmt_tensor tensor;
	uint64_t type, offset;
};

/* The reader of one file, which may be a part of a split. */
struct gguf {
	const struct tmt_format_input *input;
	struct tmt_cursor cursor;
	struct tmt_buffer metadata; /* a CBOR map */
	struct tmt_buffer type;	    /* of the value being read */
	struct tmt_cbor_map types;  /* as the model keeps them */
	struct tmt_buffer entries;
	uint64_t alignment, data_start;
};

static void gguf_free(struct gguf *gguf)
{
	tmt_cursor_close(&gguf->cursor);
	tmt_buffer_free(&gguf->metadata);
	tmt_buffer_free(&gguf->type);
	tmt_cbor_map_free(&gguf->types);
	tmt_buffer_free(&gguf->entries);
}

static int read_string(struct gguf *gguf, struct tmt_error *err)
{
	uint64_t len = tmt_cursor_number(&gguf->cursor, 8);
	TMT_TRY(tmt_cursor_need_header(&gguf->cursor, len));
	tmt_cbor_add_head(&gguf->metadata, TMT_CBOR_TEXT, len);
	char *text = tmt_buffer_extend(&gguf->metadata, len);
	if (!text)
		return tmt_fail_memory(err);
	tmt_cursor_read(&gguf->cursor, text, len);
	return gguf->cursor.rc;
}

static void add_number(struct tmt_buffer *out, enum tmt_gguf_type type, uint64_t bits)
{
	size_t spare = 64 - 8 * tmt_gguf_width(type);
	if (type == TMT_GGUF_BOOL) {
		tmt_buffer_add_byte(out, bits ? TMT_CBOR_TRUE : TMT_CBOR_FALSE);
	} else if (type == TMT_GGUF_F32 || type == TMT_GGUF_F64) {
		/* CBOR's floats are big-endian IEEE, under a head that gives their width. */
		uint64_t big = htobe64(bits << spare);
		tmt_buffer_add_byte(out, type == TMT_GGUF_F32 ? 0xfa : 0xfb);
		tmt_buffer_add(out, &big, tmt_gguf_width(type));
	} else if (tmt_gguf_is_signed(type) && bits << spare >> 63) {
		tmt_cbor_add_head(out, TMT_CBOR_NEGATIVE, ~bits << spare >> spare);
	} else {
		tmt_cbor_add_uint(out, bits);
	}
}

static int read_value(struct gguf *gguf, uint64_t type, unsigned depth, struct tmt_error *err)
{
	TMT_TRY(gguf->cursor.rc);
	if (type >= TMT_GGUF_TYPES)
		return tmt_malformed(err, "its metadata has a value of the unknown type %" PRIu64,
				     type);
	if (type == TMT_GGUF_STRING)
		return read_string(gguf, err);
	if (type != TMT_GGUF_ARRAY) {
		add_number(&gguf->metadata, type,
			   tmt_cursor_number(&gguf->cursor, tmt_gguf_width(type)));
		return tmt_cursor_need_header(&gguf->cursor, 0);
	}
	if (depth == TMT_MAX_NESTING)
		return tmt_fail(err, EFBIG, "its metadata is nested deeper than the limit of 256");
	uint64_t element_type = tmt_cursor_number(&gguf->cursor, 4);
	uint64_t count = tmt_cursor_number(&gguf->cursor, 8);
	size_t least = element_type < TMT_GGUF_TYPES ? tmt_gguf_width(element_type) : 0;
	TMT_TRY(tmt_cursor_need_header(&gguf->cursor,
				       tmt_min(count, UINT64_MAX / 16) * (least ?: 8)));
	tmt_cbor_add_head(&gguf->metadata, TMT_CBOR_ARRAY, count);
	if (element_type == TMT_GGUF_ARRAY)
		tmt_cbor_add_head(&gguf->type, TMT_CBOR_ARRAY, count);
	else
		tmt_gguf_add_type(&gguf->type,
				  element_type < TMT_GGUF_TYPES ? element_type : TMT_GGUF_I32,
				  true);
	for (uint64_t i = 0; i < count; i++)
		TMT_TRY(read_value(gguf, element_type, depth + 1, err));
	return 0;
}

static int read_pair(struct gguf *gguf, struct tmt_error *err)
{
	size_t key_at = gguf->metadata.len;
	TMT_TRY(read_string(gguf, err));
	size_t value_at = gguf->metadata.len;
	uint64_t type = tmt_cursor_number(&gguf->cursor, 4);
	gguf->type.len = 0;
	TMT_TRY(read_value(gguf, type, 1, err));
	if (type != TMT_GGUF_ARRAY)
		tmt_gguf_add_type(&gguf->type, type, false);
	TMT_TRY(tmt_buffer_check(&gguf->metadata, err));

	TMT_BUFFER(suggested);
	struct tmt_span all = tmt_buffer_span(&gguf->metadata), key;
	tmt_gguf_add_suggested_type(&suggested, tmt_span_after(all, value_at));
	tmt_cbor_text(tmt_cbor_item(all.bytes + key_at), &key);
	if (!tmt_span_equal(tmt_buffer_span(&suggested), tmt_buffer_span(&gguf->type)))
		tmt_buffer_add_span(tmt_cbor_map_key(&gguf->types, key),
				    tmt_buffer_span(&gguf->type));
	return tmt_buffer_check(&gguf->type, err);
}

static int read_table_entry(struct gguf *gguf, struct tmt_error *err)
{
	struct tmt_cursor *cursor = &gguf->cursor;
	struct tmt_arena *arena = &gguf->input->model->arena;
	struct table_entry entry = { .tensor.key = tmt_cursor_copy(
					     cursor, tmt_cursor_number(cursor, 8), arena) };
	size_t rank = entry.tensor.rank = tmt_cursor_number(cursor, 4);
	TMT_TRY(tmt_cursor_need_header(&gguf->cursor, 0));
	if (rank > TMT_MAX_RANK)
		return tmt_fail(err, EFBIG, "tensor '%s': its rank is over the limit of 64",
				TMT_SHOW(entry.tensor.key));
	uint64_t *shape = tmt_arena_alloc(arena, rank, sizeof(*shape));
	if (!shape)
		return tmt_fail_memory(err);
	/* The file lists the fastest dimension first. */
	for (size_t i = rank; i-- > 0;)
		shape[i] = tmt_cursor_number(cursor, 8);
	entry.tensor.shape = shape;
	entry.type = tmt_cursor_number(cursor, 4);
	entry.offset = tmt_cursor_number(cursor, 8);
	TMT_TRY(cursor->rc);
	tmt_buffer_add(&gguf->entries, &entry, sizeof(entry));
	return tmt_buffer_check(&gguf->entries, err);
}

static uint64_t number_or(const struct gguf *gguf, const char *key, uint64_t fallback)
{
	tmt_cbor_uint(tmt_cbor_get(tmt_buffer_span(&gguf->metadata), key), &fallback);
	return fallback;
}

static int read_header(struct gguf *gguf, struct tmt_error *err)
{
	struct tmt_cursor *cursor = &gguf->cursor;
	TMT_TRY(tmt_cursor_open(cursor, gguf->input, err));
	if (tmt_cursor_number(cursor, 4) != tmt_load_le32("GGUF"))
		return tmt_malformed(err, "it is not a GGUF file");
	uint32_t version = (uint32_t)tmt_cursor_number(cursor, 4);
	cursor->is_big_endian = (version & 0xffff) == 0;
	version = cursor->is_big_endian ? __builtin_bswap32(version) : version;
	uint64_t tensors = tmt_cursor_number(cursor, 8), keys = tmt_cursor_number(cursor, 8);
	TMT_TRY(cursor->rc);
	if (version != 2 && version != 3)
		return tmt_malformed(err, "GGUF version %" PRIu32 " is not supported; 2 and 3 are",
				     version);
	TMT_TRY(tmt_model_check_count(tensors, err));

	TMT_TRY(tmt_cursor_need_header(&gguf->cursor,
				       tmt_min(keys, UINT64_MAX / 16) * SHORTEST_PAIR));
	tmt_cbor_add_head(&gguf->metadata, TMT_CBOR_MAP, keys);
	for (uint64_t i = 0; i < keys; i++)
		TMT_TRY(read_pair(gguf, err));
	TMT_TRY(tmt_buffer_check(&gguf->metadata, err));
	for (uint64_t i = 0; i < tensors; i++)
		TMT_TRY(read_table_entry(gguf, err));
	uint64_t alignment = number_or(gguf, "general.alignment", 32);
	if (alignment == 0 || alignment > UINT32_MAX)
		return tmt_malformed(err, "its alignment of %" PRIu64 " is impossible", alignment);
	gguf->alignment = alignment;
	gguf->data_start = tmt_round_up(cursor->at, alignment);
	return 0;
}

static int describe_blocks(const struct gguf *gguf, const struct tmt_block_type *blocks,
			   struct tmt_tensor *tensor, uint64_t elements,
			   struct tmt_buffer *attributes, struct tmt_error *err)
{
	if (tensor->rank == 0 || tensor->shape[tensor->rank - 1] % blocks->elements ||
	    __builtin_mul_overflow(elements / blocks->elements, blocks->bytes,
				   &tensor->parts->size))
		return tmt_malformed(err, "its rows are not whole blocks of %u", blocks->elements);
	TMT_CBOR_MAP(map);
	tmt_cbor_add_uint(tmt_cbor_map_key(&map, TMT_SPAN("elems_per_block")), blocks->elements);
	tmt_cbor_add_uint(tmt_cbor_map_key(&map, TMT_SPAN("block_bytes")), blocks->bytes);
	/* Writers disagree on whether to swap the scales within blocks, so we swap none. */
	if (gguf->cursor.is_big_endian)
		tmt_cbor_add_text(tmt_cbor_map_key(&map, TMT_SPAN("byte_order")), TMT_SPAN("big"));
	tmt_cbor_map_finish(&map, attributes);
	tensor->layout = tmt_span_of(blocks->layout);
	tensor->attributes = tmt_buffer_span(attributes);
	return tmt_buffer_check(attributes, err);
}

/* Sets the type and size of a tensor's part. `room` is what lies before the next tensor. */
static int describe(const struct gguf *gguf, uint64_t type, struct tmt_tensor *tensor,
		    uint64_t room, struct tmt_buffer *attributes, struct tmt_error *err)
{
	struct tmt_part *part = tensor->parts;
	uint64_t elements;
	if (!tmt_tensor_count(tensor, &elements))
		return tmt_malformed(err, "its number of elements overflows 64 bits");
	const struct tmt_block_type *blocks = tmt_block_type_numbered(type);
	if (blocks)
		return describe_blocks(gguf, blocks, tensor, elements, attributes, err);
	if (!tmt_gguf_dtype_numbered(type)) {
		const char *name =
			tmt_arena_printf(&gguf->input->model->arena, "ggml.%" PRIu64 "/1", type);
		part->foreign_type = name ? tmt_span_of(name) : TMT_NO_SPAN;
		part->size = room;
		return name ? 0 : tmt_fail_memory(err);
	}
	part->dtype = tmt_gguf_dtype_numbered(type);
	part->words.width = (uint8_t)(part->dtype->bits / 8);
	part->words.reverses = gguf->cursor.is_big_endian && part->words.width > 1;
	return tmt_dtype_size(part->dtype, elements, &part->size) ?
		       0 :
		       tmt_malformed(err, "its size overflows 64 bits");
}

static int compare_offsets(const void *left, const void *right)
{
	const struct table_entry *a = left, *b = right;
	return a->offset != b->offset ? tmt_order(a->offset, b->offset) :
					tmt_span_compare(a->tensor.key, b->tensor.key);
}

/* Records as skipped what lies between two offsets of the data, unless it is padding. */
static int skip_gap(const struct gguf *gguf, uint64_t from, uint64_t to, struct tmt_error *err)
{
	uint64_t size = gguf->input->size;
	if (to <= tmt_round_up(from, gguf->alignment) || !tmt_within(gguf->data_start, to, size))
		return 0;
	return tmt_unread_range(gguf->input, gguf->data_start + from, to - from, err);
}

static int add_tensors(struct gguf *gguf, struct tmt_error *err)
{
	const struct tmt_format_input *input = gguf->input;
	tmt_buffer_sort(&gguf->entries, sizeof(struct table_entry), compare_offsets);
	const struct table_entry *entries = TMT_ITEMS(&gguf->entries, struct table_entry);
	size_t count = TMT_ITEM_COUNT(&gguf->entries, struct table_entry);
	uint64_t data_size = input->size - tmt_min(gguf->data_start, input->size), end = 0;
	uint64_t skipped_end = 0; /* a skipped tensor accounts for all up to the next one */
	for (size_t i = 0, next = 0; i < count; i++) {
		while (next < count && entries[next].offset <= entries[i].offset)
			next++;
		uint64_t offset = entries[i].offset,
			 limit = next < count ? entries[next].offset : data_size;
		struct tmt_part part =
			tmt_part_of_range(input->source, gguf->data_start + offset, 0);
		struct tmt_tensor tensor = entries[i].tensor;
		TMT_BUFFER(attributes);
		part.name = TMT_DATA;
		tensor.layout = TMT_DENSE;
		tensor.parts = &part;
		tensor.part_count = 1;
		int rc = describe(gguf, entries[i].type, &tensor, limit - tmt_min(offset, limit),
				  &attributes, err);
		if (rc == 0 && !tmt_within(offset, part.size, INT64_MAX / 2))
			rc = tmt_malformed(err, "it lies beyond the end of any file");
		part.stored_size = part.size;
		if (rc == 0 && part.size > 0) {
			TMT_TRY(skip_gap(gguf, tmt_max(end, skipped_end), offset, err));
			end = tmt_max(end, offset + part.size);
		} else if (rc < 0) {
			skipped_end = tmt_min(limit, data_size);
		}
		if (rc == 0)
			rc = tmt_model_add_copy(input->model, &tensor, err);
		TMT_TRY(tmt_format_skip(input->model, tensor.key, rc, err));
	}
	if (end > data_size)
		return tmt_format_cut_short(input->size, gguf->data_start + end, err);
	return skip_gap(gguf, tmt_max(end, skipped_end), data_size, err);
}

static int read_split(const struct tmt_format_input *first, const char *name, uint64_t number,
		      uint64_t *tensors, struct tmt_error *err)
{
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	TMT_TRY(tmt_source_open_sibling(first->source, name, &source, err));
	TMT_AUTOSOURCE struct tmt_source *inner = NULL;
	TMT_TRY(tmt_source_unwrap(first->runtime, source, &inner, err));
	TMT_TRY(tmt_model_hold(first->model, inner, err));

	struct tmt_format_input input = { first->runtime, inner, inner->size, first->model };
	TMT_CLEANUP(gguf_free) struct gguf gguf = { .input = &input };
	TMT_TRY(read_header(&gguf, err));
	if (number_or(&gguf, "split.no", number) != number)
		return tmt_malformed(err, "it says that it is another part");
	*tensors += TMT_ITEM_COUNT(&gguf.entries, struct table_entry);
	return add_tensors(&gguf, err);
}

static int read_other_splits(const struct gguf *first, uint64_t count, struct tmt_error *err)
{
	const char *name = tmt_path_file_name(first->input->source->name);
	char mark[64];
	snprintf(mark, sizeof(mark), "-00001-of-%05" PRIu64, count);
	const char *place = strstr(name, mark);
	if (number_or(first, "split.no", 0) != 0 || !place)
		return tmt_malformed(err,
				     "it is one of %" PRIu64 " parts; name the first, *%s.gguf",
				     count, mark);

	uint64_t tensors = TMT_ITEM_COUNT(&first->entries, struct table_entry);
	for (uint64_t number = 1; number < count; number++) {
		TMT_BUFFER(other);
		tmt_buffer_printf(&other, "%.*s-%05" PRIu64 "%s", (int)(place - name), name,
				  number + 1, place + strlen("-00001"));
		TMT_TRY(tmt_buffer_check(&other, err));
		int rc = read_split(first->input, tmt_buffer_string(&other), number, &tensors, err);
		if (rc < 0)
			return tmt_fail_in(err, rc, "part %s", tmt_buffer_string(&other));
	}
	uint64_t expected = number_or(first, "split.tensors.count", tensors);
	if (tensors != expected)
		return tmt_malformed(err, "its parts have %" PRIu64 " tensors instead of %" PRIu64,
				     tensors, expected);
	return 0;
}

static int gguf_read(const struct tmt_format_input *input, struct tmt_error *err)
{
	TMT_CLEANUP(gguf_free) struct gguf gguf = { .input = input };
	TMT_TRY(read_header(&gguf, err));
	TMT_TRY(add_tensors(&gguf, err));
	uint64_t parts = number_or(&gguf, "split.count", 1);
	if (parts > 1)
		TMT_TRY(read_other_splits(&gguf, parts, err));
	for (size_t i = 0; gguf.cursor.is_big_endian && i < tmt_model_count(input->model); i++)
		if (tmt_model_at(input->model, i)->attributes.bytes)
			tmt_log(TMT_WARNING,
				"%s: it is big-endian, and its quantized blocks are served as stored",
				input->source->name);
	if (gguf.types.count > 0)
		TMT_TRY(tmt_model_keep_map(input->model, &gguf.types,
					   &input->model->attribute_types, err));
	TMT_TRY(tmt_model_keep(input->model, &gguf.metadata, &input->model->attributes, err));
	tmt_gguf_record_faults(input->model);
	return tmt_metadata_unpack(input->model, err);
}

const struct tmt_format tmt_format_gguf = {
	.name = TMT_GGUF_NAME,
	.file_names = { "*.gguf" },
	.magics = { "GGUF" },
	.read = gguf_read,
	.lay_out = tmt_gguf_lay_out,
	.extension = ".gguf",
};
