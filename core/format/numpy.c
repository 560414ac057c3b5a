/* NumPy's .npy, which is a Python dict literal and then the data; and .npz, a zip of those. */
#include "format/numpy.h"

#include "format/cursor.h"
#include "format/zip.h"

#define MAGIC "\x93NUMPY"
/* NumPy itself stops at 10,000 bytes unless it is told otherwise. */
#define MAX_HEADER TMT_MIB

int tmt_numpy_set_dtype(struct tmt_array *array, struct tmt_span code, struct tmt_error *err)
{
	char little[8] = "<";
	struct tmt_span bare = tmt_span_after(code, code.len > 0 && strchr("<>|=", code.bytes[0]));
	array->is_big_endian = tmt_span_starts(code, ">");
	array->dtype = NULL;
	/* The kinds are case-sensitive: U4 is four characters. */
	if (bare.len > 1 && bare.len < sizeof(little) - 1 && strchr("biufc", bare.bytes[0])) {
		memcpy(little + 1, bare.bytes, bare.len);
		array->dtype = tmt_dtype_parse(tmt_span_of(little));
	}
	if (!array->dtype)
		return tmt_fail(err, ENOTSUP,
				"its type '%s' is not a plain number that is the same everywhere",
				TMT_SHOW(code));
	return 0;
}

static bool take(struct tmt_span *text, const char *token)
{
	*text = tmt_span_trim(*text);
	bool is_there = tmt_span_starts(*text, token);
	*text = tmt_span_after(*text, is_there ? strlen(token) : 0);
	return is_there;
}

static bool take_string(struct tmt_span *text, struct tmt_span *out)
{
	take(text, "u");
	if (!tmt_span_starts(*text, "'") && !tmt_span_starts(*text, "\""))
		return false;
	size_t end = 1;
	while (end < text->len && text->bytes[end] != text->bytes[0])
		end += text->bytes[end] == '\\' ? 2 : 1;
	if (end >= text->len)
		return false;
	*out = (struct tmt_span){ text->bytes + 1, end - 1 };
	*text = tmt_span_after(*text, end + 1);
	return true;
}

/* Passes over the rest of a list of fields. */
static bool take_records(struct tmt_span *text)
{
	struct tmt_span ignored;
	for (size_t depth = 1; depth > 0;) {
		if (take_string(text, &ignored))
			continue;
		if (text->len == 0)
			return false;
		depth += text->bytes[0] == '[';
		depth -= text->bytes[0] == ']';
		*text = tmt_span_after(*text, 1);
	}
	return true;
}

static bool take_shape(struct tmt_span *text, struct tmt_array *array)
{
	if (!take(text, "("))
		return false;
	for (array->rank = 0; !take(text, ")"); array->rank++) {
		struct tmt_span digits = { text->bytes, 0 };
		while (digits.len < text->len && (unsigned)(text->bytes[digits.len] - '0') < 10)
			digits.len++;
		/* A rank over the limit is counted, so that it can be named. */
		if (!tmt_span_to_u64(digits, &array->shape[array->rank % TMT_MAX_RANK]))
			return false;
		*text = tmt_span_after(*text, digits.len);
		take(text, "L");
		take(text, ",");
	}
	return true;
}

struct header {
	struct tmt_span type; /* absent for records */
	struct tmt_array array;
	bool is_fortran;
};

static bool parse_header(struct tmt_span text, struct header *header)
{
	enum { DESCR = 1, ORDER = 2, SHAPE = 4 };
	unsigned seen = 0;
	bool valid = take(&text, "{");
	for (struct tmt_span key; valid && !take(&text, "}"); take(&text, ",")) {
		if (!take_string(&text, &key) || !take(&text, ":"))
			return false;
		if (tmt_span_is(key, "descr")) {
			seen |= DESCR;
			valid = take(&text, "[") ? take_records(&text) :
						   take_string(&text, &header->type);
		} else if (tmt_span_is(key, "fortran_order")) {
			seen |= ORDER;
			header->is_fortran = take(&text, "True");
			valid = header->is_fortran || take(&text, "False");
		} else {
			seen |= SHAPE;
			valid = tmt_span_is(key, "shape") && take_shape(&text, &header->array);
		}
	}
	return valid && seen == (DESCR | ORDER | SHAPE);
}

static int read_header(struct tmt_runtime *runtime, struct tmt_part whole, struct tmt_arena *arena,
		       struct header *header, struct tmt_error *err)
{
	TMT_CURSOR(cursor);
	whole.encoding_parameter = 0; /* checking a CRC would inflate all of it */
	TMT_TRY(tmt_cursor_open_part(&cursor, runtime, &whole, err));
	struct tmt_span start = tmt_cursor_peek(&cursor, strlen(MAGIC));
	TMT_TRY(cursor.rc);
	if (!tmt_span_is(start, MAGIC))
		return tmt_fail(err, ENOTSUP, "it is not a NumPy array");
	cursor.at = start.len;
	unsigned major = tmt_cursor_number(&cursor, 2) & 0xff;
	uint64_t len = tmt_cursor_number(&cursor, major == 1 ? 2 : 4);
	TMT_TRY(cursor.rc);
	if (major < 1 || major > 3)
		return tmt_fail(err, ENOTSUP, "version %u of NumPy's format is not supported",
				major);
	if (len > MAX_HEADER)
		return tmt_fail(err, ENOTSUP, "its NumPy header is over the limit of 1 MiB");
	struct tmt_span text = tmt_cursor_copy(&cursor, len, arena);
	TMT_TRY(cursor.rc);
	if (!parse_header(text, header))
		return tmt_malformed(err, "its NumPy header is damaged");
	TMT_TRY(tmt_format_check_rank(header->array.rank, err));
	header->array.start = cursor.at;
	tmt_array_pack(&header->array, header->is_fortran);
	return 0;
}

/* Skips an array whose type cannot be served. */
static int add_array(const struct tmt_format_input *input, struct tmt_span name,
		     struct tmt_part part, struct tmt_error *err)
{
	TMT_ARENA(arena);
	struct header header = { 0 };
	struct tmt_array *array = &header.array;
	TMT_TRY(read_header(input->runtime, part, &arena, &header, err));
	if (!header.type.bytes)
		return tmt_catalog_skip(input->catalog, name, "it is an array of records", err);
	if (tmt_numpy_set_dtype(array, header.type, err) < 0)
		return tmt_catalog_skip(input->catalog, name, err->text, err);

	uint64_t count, size;
	if (tmt_tensor_count(&(struct tmt_tensor){ .shape = array->shape, .rank = array->rank },
			     &count) &&
	    tmt_dtype_size(array->dtype, count, &size) && size < INT64_MAX &&
	    array->start + size > part.size)
		return tmt_format_cut_short(part.size, array->start + size, err);
	TMT_TRY(tmt_array_to_part(input->catalog, array, &part, err));
	return tmt_catalog_add_file(input->catalog, name, array->shape, array->rank, part, err);
}

static bool npy_probe(struct tmt_span head, uint64_t size)
{
	return tmt_span_starts(head, MAGIC);
}

static int npy_read(const struct tmt_format_input *input, struct tmt_error *err)
{
	return add_array(input, TMT_DATA, tmt_part_of_range(input->source, 0, input->size), err);
}

const struct tmt_format tmt_format_npy = {
	.name = "npy",
	.file_names = { "*.npy" },
	.probe = npy_probe,
	.read = npy_read,
};

int tmt_npz_read(const struct tmt_zip *zip, struct tmt_error *err)
{
	zip->input->catalog->format = "npz";
	for (size_t i = 0; i < zip->count; i++) {
		/* Of members with one name NumPy loads the last, so that one gets the plain path.
		 */
		const struct tmt_zip_member *member = zip->by_name[zip->count - 1 - i];
		struct tmt_span name = member->name;
		struct tmt_part part;
		if (tmt_span_ends(name, "/") && member->size == 0)
			continue;
		name.len -= tmt_span_ends(name, ".npy") ? strlen(".npy") : 0;
		int rc = tmt_zip_part(zip, member, true, &part, err);
		if (rc == 0)
			rc = add_array(zip->input, name, part, err);
		TMT_TRY(tmt_format_skip(zip->input->catalog, name, rc, err));
	}
	return 0;
}
