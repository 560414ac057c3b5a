/* safetensors: the length of a JSON header, the header, then the tensors back to back. */
#include "base/json.h"
#include "format/metadata.h"
#include "format/reader.h"
#include "format/writer.h"
#include "model/attributes.h"
#include "model/layout.h"

enum { LENGTH_BYTES = 8 };
/* The reference library refuses a longer header. */
enum { LONGEST_HEADER = 100 * 1000 * 1000 };

static const char *const dtype_names[][2] = {
	{ "F32", "f32" },
	{ "BF16", "bf16" },
	{ "F16", "f16" },
	{ "F64", "f64" },
	{ "I64", "i64" },
	{ "I32", "i32" },
	{ "I16", "i16" },
	{ "I8", "i8" },
	{ "U64", "u64" },
	{ "U32", "u32" },
	{ "U16", "u16" },
	{ "U8", "u8" },
	{ "BOOL", "bool" },
	{ "C64", "complex64" },
	{ "F8_E4M3", "f8_e4m3fn" },
	{ "F8_E5M2", "f8_e5m2" },
	{ "F8_E4M3FNUZ", "f8_e4m3fnuz" },
	{ "F8_E5M2FNUZ", "f8_e5m2fnuz" },
	{ "F8_E8M0", "f8_e8m0" },
	{ "F6_E2M3", "f6_e2m3" },
	{ "F6_E3M2", "f6_e3m2" },
	{ "F4", "f4_e2m1" },
};

struct range {
	uint64_t begin, end;
};

struct reader {
	const struct tmt_format_input *input;
	uint64_t data_start;
	struct tmt_buffer *ranges; /* of every entry that has one, relative to data_start */
};

static bool safetensors_probe(struct tmt_span head, uint64_t size)
{
	/* The length is not compared with the size here, so that a short download can be named. */
	if (head.len <= LENGTH_BYTES || tmt_load_le64(head.bytes) >> 40)
		return false;
	return tmt_span_starts(tmt_span_trim(tmt_span_after(head, LENGTH_BYTES)), "{");
}

/* The probe wants only a small number and a brace, which an array of integers can start with. */
static int has_json_header(struct tmt_runtime *runtime, struct tmt_source *source,
			   struct tmt_span head, struct tmt_error *err)
{
	struct tmt_span json = tmt_span_after(head, LENGTH_BYTES);
	json.len = tmt_min(json.len, tmt_load_le64(head.bytes));
	return json.len >= 2 && !tmt_span_has(json, '\0') &&
	       (tmt_span_has(json, '"') || tmt_span_has(json, '}'));
}

static void set_dtype(struct tmt_part *part, struct tmt_span name)
{
	for (size_t i = 0; i < TMT_COUNT(dtype_names); i++)
		if (tmt_span_is(name, dtype_names[i][0])) {
			part->dtype = tmt_dtype_of(dtype_names[i][1]);
			return;
		}
	part->dtype = tmt_u8;
	part->foreign_type = name;
}

static bool read_range(struct tmt_span array, struct range *range)
{
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(array);
	struct tmt_span begin, end, surplus;
	return tmt_cbor_kind(array) == TMT_CBOR_ARRAY &&
	       tmt_cbor_next_pair(&cursor, &begin, &end) && !tmt_cbor_next(&cursor, &surplus) &&
	       tmt_cbor_uint(begin, &range->begin) && tmt_cbor_uint(end, &range->end) &&
	       range->begin <= range->end && range->end <= INT64_MAX;
}

static int read_tensor(struct reader *reader, struct tmt_span name, struct tmt_span entry,
		       struct tmt_error *err)
{
	enum { DTYPE, SHAPE, OFFSETS, FIELDS };
	static const char *const keys[] = { "dtype", "shape", "data_offsets", NULL };
	struct tmt_model *model = reader->input->model;
	struct tmt_span fields[FIELDS], dtype;
	struct range range;
	tmt_cbor_fields(entry, keys, fields);
	if (!read_range(fields[OFFSETS], &range))
		return tmt_malformed(err, "its 'data_offsets' are missing or not a range");
	tmt_buffer_add(reader->ranges, &range, sizeof(range));
	if (!tmt_cbor_text(fields[DTYPE], &dtype))
		return tmt_malformed(err, "its 'dtype' is missing or not a string");

	struct tmt_tensor tensor = { .key = name, .layout = TMT_DENSE };
	TMT_TRY(tmt_model_make_shape(model, &tensor, fields[SHAPE], err));
	TMT_TRY(tmt_model_make_parts(model, &tensor, 1, err));
	tensor.parts[0] = tmt_part_of_range(reader->input->source, reader->data_start + range.begin,
					    range.end - range.begin);
	tensor.parts[0].name = TMT_DATA;
	set_dtype(&tensor.parts[0], dtype);
	TMT_TRY(tmt_layout_check(&tensor, err));
	return tmt_model_add(model, &tensor, err);
}

static int compare_ranges(const void *left, const void *right)
{
	const struct range *a = left, *b = right;
	return a->begin != b->begin ? tmt_order(a->begin, b->begin) : tmt_order(a->end, b->end);
}

/* The tensors must tile the data. If they do not, the header is not the one for these bytes. */
static int check_tiling(struct reader *reader, struct tmt_error *err)
{
	TMT_TRY(tmt_buffer_check(reader->ranges, err));
	tmt_buffer_sort(reader->ranges, sizeof(struct range), compare_ranges);
	const struct range *ranges = TMT_ITEMS(reader->ranges, struct range);
	/* An entry that was skipped may be what a gap belongs to. */
	bool gaps_explained = reader->input->model->skipped.len > 0;
	uint64_t end = 0;
	for (size_t i = 0; i < TMT_ITEM_COUNT(reader->ranges, struct range); i++) {
		bool repeats = i > 0 && compare_ranges(&ranges[i - 1], &ranges[i]) == 0;
		if ((ranges[i].begin < end && !repeats) ||
		    (ranges[i].begin > end && !gaps_explained))
			return tmt_malformed(err, "its tensors %s at data byte %" PRIu64,
					     ranges[i].begin < end ? "overlap" : "leave a gap",
					     tmt_min(ranges[i].begin, end));
		end = ranges[i].end;
	}
	uint64_t size = reader->input->size, expected = reader->data_start + end;
	if (size < expected)
		return tmt_format_cut_short(size, expected, err);
	/* Extra bytes may have been inserted anywhere, as by a copy in text mode. */
	if (size > expected && !gaps_explained)
		return tmt_malformed(err,
				     "it is a safetensors file with %" PRIu64
				     " bytes more than its header accounts for; if a tool appended "
				     "them, 'truncate -s %" PRIu64 "' mends it",
				     size - expected, expected);
	return 0;
}

static int safetensors_read(const struct tmt_format_input *input, struct tmt_error *err)
{
	struct tmt_model *model = input->model;
	uint8_t length[LENGTH_BYTES];
	struct tmt_span header;
	TMT_TRY(tmt_source_read(input->source, length, sizeof(length), 0, err));
	TMT_TRY(tmt_format_load_json(input, sizeof(length), tmt_load_le64(length), &header, err));

	TMT_BUFFER(ranges);
	struct reader reader = { input, sizeof(length) + tmt_load_le64(length), &ranges };
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(header);
	for (struct tmt_span name, entry; tmt_attributes_next(&cursor, &name, &entry);) {
		if (tmt_span_is(name, "__metadata__") &&
		    (tmt_cbor_kind(entry) == TMT_CBOR_MAP || tmt_cbor_is_null(entry))) {
			model->attributes = tmt_cbor_is_null(entry) ? TMT_NO_SPAN : entry;
			continue;
		}
		int rc = tmt_format_skip(model, name, read_tensor(&reader, name, entry, err), err);
		if (rc < 0)
			return tmt_fail_in(err, rc, "tensor '%s'", TMT_SHOW(name));
	}
	TMT_TRY(check_tiling(&reader, err));
	TMT_TRY(tmt_metadata_unpack(model, err));
	struct tmt_weight_file file = { .source = input->source, .attributes = model->attributes };
	tmt_buffer_add(&model->weight_files, &file, sizeof(file));
	return tmt_buffer_check(&model->weight_files, err);
}

/* The library wants UTF-8, which GGUF's strings need not be. */
static void add_key(struct tmt_buffer *out, struct tmt_span text)
{
	TMT_BUFFER(escaped);
	if (!tmt_utf8_valid(text))
		tmt_buffer_add_escaped(&escaped, text);
	tmt_json_add_string(out, escaped.len ? tmt_buffer_span(&escaped) : text);
	out->failed |= escaped.failed;
}

static bool is_text(struct tmt_span value)
{
	struct tmt_span text;
	return tmt_cbor_text(value, &text) && tmt_utf8_valid(text);
}

/* The values have been packed, and so are all UTF-8 text. */
static void add_metadata(struct tmt_buffer *out, struct tmt_span attributes)
{
	tmt_buffer_add_string(out, "\"__metadata__\":{");
	/* transformers refuses a file that does not say this. */
	if (!tmt_cbor_get(attributes, "format").bytes)
		tmt_buffer_add_string(out, "\"format\":\"pt\"");
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(attributes);
	for (struct tmt_span key, value; tmt_attributes_next(&cursor, &key, &value);) {
		if (!tmt_span_ends(tmt_buffer_span(out), "{"))
			tmt_buffer_add_byte(out, ',');
		add_key(out, key);
		tmt_buffer_add_byte(out, ':');
		tmt_json_add_cbor(out, value);
	}
	tmt_buffer_add_byte(out, '}');
}

/* A type that we do not know has a name here only if it came from such a file. */
static struct tmt_span name_of_type(const struct tmt_model *model, const struct tmt_part *part)
{
	if (part->foreign_type.bytes)
		return strcmp(model->format, tmt_format_safetensors.name) == 0 ?
			       part->foreign_type :
			       TMT_NO_SPAN;
	for (size_t i = 0; i < TMT_COUNT(dtype_names); i++)
		if (tmt_dtype_is(part->dtype, dtype_names[i][1]))
			return tmt_span_of(dtype_names[i][0]);
	return TMT_NO_SPAN;
}

static int add_entry(const struct tmt_model *model, const struct tmt_tensor *tensor,
		     struct tmt_concat *file, struct tmt_error *err)
{
	struct tmt_buffer *out = &file->header;
	struct tmt_span type = name_of_type(model, tensor->parts);
	uint64_t elements;
	tmt_tensor_count(tensor, &elements);
	if (!type.bytes || !tmt_span_equal(tensor->layout, TMT_DENSE))
		return tmt_writer_refuse_type("safetensors", tensor, err);
	if (elements % 8 * tensor->parts->dtype->bits % 8)
		return tmt_fail(err, ENOTSUP,
				"safetensors cannot hold tensor '%s', which ends within a byte",
				TMT_SHOW(tensor->name));
	if (tmt_span_is(tensor->name, "__metadata__"))
		return tmt_fail(err, ENOTSUP,
				"safetensors cannot hold a tensor called '__metadata__'");
	tmt_buffer_add_byte(out, ',');
	tmt_json_add_string(out, tensor->name);
	tmt_buffer_add_string(out, ":{\"dtype\":");
	tmt_json_add_string(out, type);
	tmt_buffer_add_string(out, ",\"shape\":");
	tmt_tensor_add_shape(out, tensor);
	tmt_buffer_printf(out, ",\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", file->body_size,
			  file->body_size + tensor->parts->size);
	return tmt_writer_add_tensor(file, tensor, 1, err);
}

static int safetensors_lay_out(const struct tmt_model *model, struct tmt_concat *file,
			       struct tmt_error *err)
{
	TMT_BUFFER(metadata);
	TMT_TRY(tmt_metadata_pack(&metadata, model, is_text, tmt_model_attribute_types(model),
				  err));
	struct tmt_buffer *out = &file->header;
	tmt_buffer_resize(out, LENGTH_BYTES);
	tmt_buffer_add_byte(out, '{');
	add_metadata(out, tmt_buffer_span(&metadata));
	/* There may be no gaps, so the widest types come first to keep every tensor aligned. */
	for (unsigned bits = 64; bits >= 8; bits /= 2)
		TMT_FOR_TENSORS(tensor, model)
			if (tmt_min(tmt_max(tensor->parts->dtype->bits, 8), 64) == bits)
				TMT_TRY(add_entry(model, tensor, file, err));
	tmt_buffer_printf(out, "}%*s", (int)(7 - out->len % 8), "");
	TMT_TRY(tmt_buffer_check(out, err));
	if (out->len - LENGTH_BYTES > LONGEST_HEADER)
		return tmt_fail(err, ENOTSUP,
				"its header would be over safetensors' limit of 100 MB");
	tmt_store_le64(out->bytes, out->len - LENGTH_BYTES);
	return 0;
}

const struct tmt_format tmt_format_safetensors = {
	.name = "safetensors",
	.file_names = { "*.safetensors", "*.sft" },
	.probe = safetensors_probe,
	.confirm = has_json_header,
	.read = safetensors_read,
	.lay_out = safetensors_lay_out,
	.extension = ".safetensors",
};
