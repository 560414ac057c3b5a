/* What torch.export.save writes: a zip archive with a graph, and JSON that describes each weight
 * and constant over a raw member. Older versions, and tensors of a subclass, have torch.save
 * archives within it instead. */
#include "base/json.h"
#include "format/archive/zip.h"
#include "format/format_hint.h"
#include "format/torch/torch.h"
#include "model/array.h"
#include "model/attributes.h"
#include "stream/as_source.h"

/* By their numbers in the schema of torch.export. */
static const char *const dtypes[] = {
	[1] = "u8",	      [2] = "i8",	    [3] = "i16",	 [4] = "i32",
	[5] = "i64",	      [6] = "f16",	    [7] = "f32",	 [8] = "f64",
	[9] = "complex32",    [10] = "complex64",   [11] = "complex128", [12] = "bool",
	[13] = "bf16",	      [28] = "u16",	    [29] = "f8_e4m3fn",	 [30] = "f8_e5m2",
	[31] = "f8_e4m3fnuz", [32] = "f8_e5m2fnuz", [33] = "f8_e8m0",	 [34] = "u32",
	[35] = "u64",
};
enum { STRIDED_LAYOUT = 7 };

struct pt2 {
	const struct tmt_zip *zip;
	struct tmt_span folder; /* with its slash; empty in the oldest form */
	bool *is_used;		/* for each member */
	bool is_big_endian;
	uint64_t *allowance; /* entries may share one member, and so describe any amount */
};

static int find_member(const struct pt2 *pt2, const char *directory, struct tmt_span name,
		       struct tmt_part *out, struct tmt_error *err)
{
	TMT_BUFFER(path);
	tmt_buffer_add_span(&path, pt2->folder);
	tmt_buffer_add_string(&path, directory);
	tmt_buffer_add_span(&path, name);
	TMT_TRY(tmt_buffer_check(&path, err));
	const struct tmt_zip_member *member = tmt_zip_find(pt2->zip, tmt_buffer_span(&path));
	if (!member)
		return tmt_malformed(err, "the archive lacks '%s'",
				     TMT_SHOW(tmt_buffer_span(&path)));
	pt2->is_used[member - pt2->zip->members] = true;
	return tmt_zip_part(pt2->zip, member, true, out, err);
}

static int load_member(const struct pt2 *pt2, const char *directory, struct tmt_span name,
		       struct tmt_buffer *out, struct tmt_error *err)
{
	const struct tmt_format_input *input = pt2->zip->input;
	TMT_AUTOSTREAM struct tmt_stream *stream = NULL;
	struct tmt_part part;
	TMT_TRY(find_member(pt2, directory, name, &part, err));
	TMT_TRY(tmt_format_check_header_size(part.size, err));
	TMT_TRY(tmt_pickle_spend(&(uint64_t){ tmt_pickle_allowance(input->size) }, part.size, err));
	TMT_TRY(tmt_part_open(input->runtime, &part, &stream, err));
	tmt_buffer_resize(out, part.size);
	TMT_TRY(tmt_buffer_check(out, err));
	return tmt_stream_read(stream, out->bytes, out->len, 0, err);
}

/* The inner archive has CRCs of its own. */
static int add_archive(const struct pt2 *pt2, struct tmt_part part, const char *prefix,
		       struct tmt_error *err)
{
	const struct tmt_format_input *input = pt2->zip->input;
	TMT_AUTOSTREAM struct tmt_stream *stream = NULL;
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	part.member = NULL;
	if (part.size == 0)
		return 0;
	TMT_TRY(tmt_part_open(input->runtime, &part, &stream, err));
	TMT_TRY(tmt_stream_as_source(stream, input->source, input->source->name, NULL, &source,
				     err));
	TMT_TRY(tmt_model_hold(input->model, source, err));
	struct tmt_span before = input->model->attributes;
	int rc = tmt_torch_read_archive(
		&(struct tmt_format_input){ input->runtime, source, source->size, input->model },
		&(struct tmt_torch_hooks){ .prefix = prefix }, err);
	TMT_TRY(rc == -ENOEXEC ? -ENOTSUP : rc);
	TMT_CBOR_MAP(all);
	tmt_cbor_map_copy_others(&all, before, (const char *const[]){ NULL });
	tmt_cbor_map_copy_others(&all, input->model->attributes, (const char *const[]){ NULL });
	TMT_TRY(tmt_pickle_spend(pt2->allowance, all.pairs.len + part.stored_size, err));
	return tmt_model_keep_map(input->model, &all, &input->model->attributes, err);
}

static bool read_numbers(struct tmt_span list, uint64_t *out, size_t *count)
{
	*count = 0;
	TMT_FOR_CBOR_ITEMS(item, list)
		if (*count == TMT_MAX_RANK ||
		    !tmt_cbor_uint(tmt_cbor_get(item, "as_int"), &out[(*count)++]))
			return false;
	return tmt_cbor_kind(list) == TMT_CBOR_ARRAY;
}

static int add_payload(const struct pt2 *pt2, const char *directory, const char *name,
		       struct tmt_span payload, struct tmt_error *err)
{
	struct tmt_model *model = pt2->zip->input->model;
	struct tmt_span path, meta = tmt_cbor_get(payload, "tensor_meta");
	struct tmt_span use_pickle = tmt_cbor_get(payload, "use_pickle");
	struct tmt_part part;
	if (!tmt_cbor_text(tmt_cbor_get(payload, "path_name"), &path))
		return tmt_malformed(err, "it names no member");
	TMT_TRY(find_member(pt2, directory, path, &part, err));
	if (use_pickle.len > 0 && (uint8_t)use_pickle.bytes[0] == TMT_CBOR_TRUE)
		return add_archive(pt2, part, name, err);
	struct tmt_array array = { .is_big_endian = pt2->is_big_endian };
	uint64_t type = 0, layout, offset;
	size_t steps;
	tmt_cbor_uint(tmt_cbor_get(meta, "dtype"), &type);
	if (!(array.dtype = tmt_dtype_of(type < TMT_COUNT(dtypes) ? dtypes[type] : NULL)))
		return tmt_fail(err, ENOTSUP, "its dtype number %" PRIu64 " is unknown", type);
	if (!tmt_cbor_uint(tmt_cbor_get(meta, "layout"), &layout) || layout != STRIDED_LAYOUT)
		return tmt_fail(err, ENOTSUP, "it is not a strided tensor");
	if (!read_numbers(tmt_cbor_get(meta, "sizes"), array.shape, &array.rank) ||
	    !read_numbers(tmt_cbor_get(meta, "strides"), array.steps, &steps) ||
	    steps != array.rank ||
	    !tmt_cbor_uint(tmt_cbor_get(tmt_cbor_get(meta, "storage_offset"), "as_int"), &offset) ||
	    __builtin_mul_overflow(offset, array.dtype->bits / 8, &array.start))
		return tmt_malformed(err, "its offset or strides do not go with its shape");
	bool has_no_data = part.size == 0;
	int rc = tmt_array_to_part(model, &array, &part, err);
	if (rc == -EBADMSG && has_no_data)
		return tmt_fail(err, ENOTSUP, "it is a fake or meta tensor, which has no data");
	return rc    ?:
		       tmt_model_add_file(model, tmt_span_of(name), array.shape, array.rank, part,
					  err);
}

static int read_config(const struct pt2 *pt2, const char *directory, struct tmt_span file,
		       const char *prefix, struct tmt_error *err)
{
	TMT_BUFFER(text);
	TMT_BUFFER(root);
	int rc = load_member(pt2, directory, file, &text, err) ?:
			 tmt_json_parse(tmt_buffer_span(&text), &root, err);
	struct tmt_span config =
		rc == 0 ? tmt_cbor_get(tmt_buffer_span(&root), "config") : TMT_NO_SPAN;
	if (rc == 0 && tmt_cbor_kind(config) != TMT_CBOR_MAP)
		rc = tmt_malformed(err, "it has no 'config'");
	if (rc < 0)
		return tmt_fail_in(err, rc, "%s", TMT_SHOW(file));
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(config);
	for (struct tmt_span key, payload; tmt_attributes_next(&cursor, &key, &payload);) {
		TMT_BUFFER(name);
		tmt_buffer_printf(&name, "%s%s%.*s", prefix, *prefix ? "/" : "", (int)key.len,
				  key.bytes);
		TMT_TRY(tmt_buffer_check(&name, err));
		TMT_TRY(tmt_pickle_spend(pt2->allowance, sizeof(struct tmt_tensor) + name.len,
					 err));
		rc = add_payload(pt2, directory, tmt_buffer_string(&name), payload, err);
		TMT_TRY(tmt_format_skip(pt2->zip->input->model, tmt_buffer_span(&name), rc, err));
	}
	return 0;
}

/* The members that describe tensors: a directory, and what follows the program's name. */
static const struct {
	const char *directory, *suffix, *prefix;
} listings[] = {
	{ "data/weights/", "_weights_config.json", "" },
	{ "data/constants/", "_constants_config.json", "constants" },
	{ "data/weights/", ".pt", "" },
	{ "data/constants/", ".pt", "constants" },
	{ "", "serialized_state_dict.pt", "" },
	{ "", "serialized_constants.pt", "constants" },
	{ "", "serialized_state_dict.json", "" },
	{ "", "serialized_constants.json", "constants" },
};

/* An archive may have several programs. The names of all but "model" start with their own. */
static int read_member(const struct pt2 *pt2, struct tmt_span name, struct tmt_error *err)
{
	TMT_FOR_ARRAY(row, listings) {
		if (!tmt_span_starts(name, row->directory))
			continue;
		struct tmt_span file = tmt_span_after(name, strlen(row->directory)), program = file;
		if (!tmt_span_ends(file, row->suffix))
			continue;
		program.len = tmt_span_starts(file, "model") &&
					      file.len == strlen("model") + strlen(row->suffix) ?
				      0 :
				      file.len - strlen(row->suffix);
		TMT_BUFFER(prefix);
		tmt_buffer_printf(&prefix, "%.*s%s%s", (int)program.len, program.bytes,
				  program.len && *row->prefix ? "/" : "", row->prefix);
		TMT_TRY(tmt_buffer_check(&prefix, err));
		if (tmt_span_ends(file, "_config.json"))
			return read_config(pt2, row->directory, file, tmt_buffer_string(&prefix),
					   err);
		struct tmt_part part;
		int rc = find_member(pt2, row->directory, file, &part, err) ?:
				 add_archive(pt2, part, tmt_buffer_string(&prefix), err);
		return tmt_format_skip(pt2->zip->input->model, name, rc, err);
	}
	return 0;
}

static int skip_member(const struct pt2 *pt2, const struct tmt_zip_member *member,
		       struct tmt_span name, struct tmt_error *err)
{
	TMT_BUFFER(buffer);
	tmt_buffer_add_span(&buffer, name);
	const char *path = tmt_buffer_string(&buffer);
	if (tmt_name_matches(
		    path, TMT_WORDS("archive_format", "archive_version", "version", "byteorder",
				    ".data/*", "models/*.json", "serialized_exported_program.json",
				    "data/sample_inputs/*", "serialized_example_inputs.*")))
		return 0;
	return tmt_unread_member(pt2->zip, member, err);
}

static struct tmt_span within_folder(const struct pt2 *pt2, struct tmt_span name)
{
	bool is_within =
		name.len >= pt2->folder.len &&
		tmt_span_equal((struct tmt_span){ name.bytes, pt2->folder.len }, pt2->folder);
	return is_within ? tmt_span_after(name, pt2->folder.len) : TMT_SPAN("");
}

static int pt2_read(const struct tmt_zip *zip, const struct tmt_zip_member *marker,
		    struct tmt_error *err)
{
	TMT_AUTOFREE bool *is_used = calloc(zip->count, sizeof(*is_used));
	if (!is_used)
		return tmt_fail_memory(err);
	size_t below = tmt_zip_below_folder(marker->name).len;
	uint64_t allowance = tmt_pickle_allowance(zip->input->size);
	struct pt2 pt2 = { zip,
			   { marker->name.bytes, below ? marker->name.len - below : 0 },
			   is_used,
			   .allowance = &allowance };
	TMT_BUFFER(order);
	TMT_FOR_ZIP_MEMBERS(member, zip)
		if (tmt_span_is(within_folder(&pt2, member->name), "byteorder") && order.len == 0)
			TMT_TRY(load_member(&pt2, "", TMT_SPAN("byteorder"), &order, err));
	pt2.is_big_endian = tmt_span_is(tmt_buffer_span(&order), "big");
	TMT_FOR_ZIP_MEMBERS(member, zip)
		if (tmt_zip_find(zip, member->name) == member)
			TMT_TRY(read_member(&pt2, within_folder(&pt2, member->name), err));
	TMT_FOR_ZIP_MEMBERS(member, zip)
		if (!is_used[member - zip->members])
			TMT_TRY(skip_member(&pt2, member, within_folder(&pt2, member->name), err));
	return 0;
}

static enum tmt_zip_evidence judge_member(struct tmt_span name)
{
	struct tmt_span below = tmt_zip_below_folder(name);
	if (tmt_span_is(below, "archive_format") ||
	    tmt_span_is(name, "serialized_exported_program.json"))
		return TMT_ZIP_DECISIVE;
	return tmt_span_starts(below, "data/weights/weight_") ? TMT_ZIP_TYPICAL : TMT_ZIP_FOREIGN;
}

static bool pt2_confirm(const struct tmt_zip *zip)
{
	TMT_FOR_ZIP_MEMBERS(member, zip)
		if (judge_member(member->name) == TMT_ZIP_DECISIVE)
			return true;
	return false;
}

const struct tmt_format tmt_format_pt2 = {
	.name = "pt2",
	.file_names = { "*.pt2" },
	.global_attributes = (const char *const[]){ NULL },
	.in_zip = &(const struct tmt_zip_format){ judge_member, pt2_confirm, .read = pt2_read },
};
