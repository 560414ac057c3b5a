/* NumPy's .npy, which is a Python dict literal and then the data; and .npz, a zip of those. */
#include "format/numpy/numpy.h"

#include "base/cbor.h"
#include "format/cursor.h"
#include "format/torch/pickle.h"
#include "format/unread.h"
#include "model/verify.h"

#include <stdio.h>

#define MAGIC "\x93NUMPY"
/* NumPy itself stops at 10,000 bytes unless it is told otherwise. */
#define MAX_HEADER TMT_MIB

/* An array that is skipped is read, up to this size, to tell whether numbers are lost. */
#define MAX_INSPECTED (4 * TMT_MIB)

static struct tmt_span without_byte_order(struct tmt_span code)
{
	return tmt_span_after(code, code.len > 0 && strchr("<>|=", code.bytes[0]));
}

bool tmt_numpy_is_text_or_time(struct tmt_span code)
{
	struct tmt_span bare = without_byte_order(code);
	return bare.len > 1 && tmt_span_has(TMT_SPAN("SUaMm"), bare.bytes[0]);
}

int tmt_numpy_set_dtype(struct tmt_array *array, struct tmt_span code, struct tmt_error *err)
{
	char little[8] = "<";
	struct tmt_span bare = without_byte_order(code);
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
static bool take_records(struct tmt_span *text, bool *has_numbers)
{
	struct tmt_span string;
	for (size_t depth = 1; depth > 0;) {
		if (take_string(text, &string)) {
			/* Types start with a byte order, and the names of fields hardly ever do. */
			*has_numbers |= without_byte_order(string).len < string.len &&
					!tmt_numpy_is_text_or_time(string);
			continue;
		}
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
	bool is_fortran, has_numeric_fields;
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
			valid = take(&text, "[") ?
					take_records(&text, &header->has_numeric_fields) :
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
	whole.member = NULL; /* checking the CRC would read all of it */
	TMT_TRY(tmt_cursor_open_part(&cursor, runtime, &whole, err));
	struct tmt_span start = tmt_cursor_peek(&cursor, strlen(MAGIC));
	TMT_TRY(cursor.rc);
	if (!tmt_span_is(start, MAGIC))
		return tmt_fail(err, ENOEXEC, "it is not a NumPy array");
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

/* Numbers that are values of a dict are settings, and do not count. */
static bool holds_numbers(struct tmt_pickled *value, unsigned depth)
{
	if (!value || value->is_entered)
		return false;
	if (value->kind == TMT_PICKLED_INTEGER || value->kind == TMT_PICKLED_FLOAT ||
	    depth > TMT_MAX_NESTING)
		return true;
	value->is_entered = true;
	struct tmt_span class =
		value->kind == TMT_PICKLED_OBJECT ? tmt_pickled_name(value) : TMT_NO_SPAN;
	if (tmt_span_starts(class, "numpy.") && tmt_span_ends(class, "._reconstruct")) {
		enum { DTYPE = 2, DATA = 4 };
		struct tmt_span code = tmt_pickled_name(
			tmt_pickled_argument(tmt_pickled_item(value->state, DTYPE), 0));
		return tmt_span_starts(code, "O") ?
			       holds_numbers(tmt_pickled_item(value->state, DATA), depth + 1) :
			       !tmt_numpy_is_text_or_time(code);
	}
	if (tmt_span_starts(class, "numpy.") || tmt_span_starts(class, "torch._") ||
	    tmt_pickle_is_foreign_array(class))
		return true;
	for (size_t i = 0; i < value->items.count; i++)
		if (holds_numbers(value->items.at[i], depth + 1))
			return true;
	for (size_t i = 1; i < value->pairs.count; i += 2)
		if (value->pairs.at[i]->kind >= TMT_PICKLED_SEQUENCE &&
		    holds_numbers(value->pairs.at[i], depth + 1))
			return true;
	for (size_t i = 0; tmt_pickled_argument(value, i); i++)
		if (tmt_pickled_argument(value, i)->kind >= TMT_PICKLED_SEQUENCE &&
		    holds_numbers(tmt_pickled_argument(value, i), depth + 1))
			return true;
	return holds_numbers(value->state, depth + 1);
}

static int skip_objects(const struct tmt_format_input *input, struct tmt_span name,
			struct tmt_part part, uint64_t *end, struct tmt_error *err)
{
	TMT_PICKLE(pickle, part.stored_size);
	TMT_CURSOR(cursor);
	struct tmt_pickled *root = NULL;
	int rc = -EFBIG;
	if (part.size - *end <= MAX_INSPECTED) {
		TMT_TRY(tmt_cursor_open_part(&cursor, input->runtime, &part, err));
		cursor.at = *end;
		rc = tmt_pickle_read(&pickle, &cursor, &root);
	}
	if (rc < 0 && rc != -EFBIG && rc != -EBADMSG)
		return rc;
	*end = rc == 0 ? cursor.at : part.size;
	if (rc < 0 || holds_numbers(root, 0))
		return tmt_model_skip(
			input->model, name,
			rc < 0 ? "it is an array of Python objects, which may hold numbers" :
				 "it is an array of Python objects that holds numbers",
			err);
	return tmt_model_skip_object(input->model, name, "it is an array of Python objects", err);
}

/* The types of ml_dtypes are saved as so many bytes, without their names. Only bfloat16 can be
 * told: it is the one of two bytes, and NumPy's own void type has no byte order. */
static bool set_void_dtype(struct tmt_array *array, struct tmt_span code,
			   struct tmt_span *foreign_type)
{
	static const struct {
		const char *code, *dtype, *foreign_type;
	} types[] = {
		{ "<V2", "bf16", NULL },    { "<V1", "u8", "V1" },  { "|V1", "u8", "V1" },
		{ "<f1", "f8_e5m2", NULL }, { "|V2", "u16", "V2" },
	};
	for (size_t i = 0; i < TMT_COUNT(types); i++)
		if (tmt_span_is(code, types[i].code)) {
			array->dtype = tmt_dtype_named(tmt_span_of(types[i].dtype));
			*foreign_type = types[i].foreign_type ? tmt_span_of(types[i].foreign_type) :
								TMT_NO_SPAN;
			return true;
		}
	return false;
}

/* The bytes that an element of a type such as "<U5" or "<M8[ns]" takes, or 0 if that is unknown. */
static uint64_t width_of(struct tmt_span code)
{
	struct tmt_span bare = without_byte_order(code),
			digits = tmt_span_after(bare, bare.len > 0);
	uint64_t width;
	if (tmt_span_starts(bare, "M8") || tmt_span_starts(bare, "m8"))
		return 8;
	if (!tmt_span_to_u64(digits, &width) || width > UINT32_MAX)
		return 0;
	return tmt_span_starts(bare, "U") ? 4 * width : width;
}

/* Adds or skips the array that a part starts with. `*end` gets the offset behind it, or the part's
 * size if its length is not known. -ENOEXEC if there is no array. */
static int add_array(const struct tmt_format_input *input, struct tmt_span name,
		     struct tmt_part part, uint64_t *end, struct tmt_error *err)
{
	TMT_ARENA(arena);
	struct tmt_model *model = input->model;
	struct header header = { 0 };
	struct tmt_array *array = &header.array;
	*end = part.size;
	TMT_TRY(read_header(input->runtime, part, &arena, &header, err));
	/* A damaged header must not pass for that of an array which is no loss. */
	bool may_be_object = !header.type.bytes || tmt_numpy_is_text_or_time(header.type) ||
			     tmt_span_starts(without_byte_order(header.type), "O");
	if (may_be_object && part.size <= MAX_INSPECTED)
		TMT_TRY(tmt_verify_part(input->runtime, &part, err));
	if (!header.type.bytes)
		return (header.has_numeric_fields ? tmt_model_skip : tmt_model_skip_object)(
			model, name, "it is an array of records", err);
	if (tmt_span_starts(without_byte_order(header.type), "O")) {
		*end = array->start;
		return skip_objects(input, name, part, end, err);
	}

	uint64_t count, size, width = width_of(header.type);
	if (width > 0 &&
	    tmt_tensor_count(&(struct tmt_tensor){ .shape = array->shape, .rank = array->rank },
			     &count) &&
	    !__builtin_mul_overflow(count, width, &size) && size < INT64_MAX) {
		if (array->start + size > part.size)
			return tmt_format_cut_short(part.size, array->start + size, err);
		*end = array->start + size;
	}
	/* Nor for that of a smaller array. */
	if (*end < part.size)
		TMT_TRY(tmt_verify_part(input->runtime, &part, err));
	if (tmt_numpy_is_text_or_time(header.type))
		return tmt_model_skip_object(model, name, "it holds strings or times", err);
	if (!set_void_dtype(array, header.type, &part.foreign_type) &&
	    tmt_numpy_set_dtype(array, header.type, err) < 0)
		return tmt_model_skip(model, name, err->text, err);
	TMT_TRY(tmt_array_to_part(model, array, &part, err));
	return tmt_model_add_file(model, name, array->shape, array->rank, part, err);
}

static bool npy_probe(struct tmt_span head, uint64_t size)
{
	return tmt_span_starts(head, MAGIC);
}

/* np.save() can be called again and again on one open file. */
static int npy_read(const struct tmt_format_input *input, struct tmt_error *err)
{
	uint64_t at, len;
	TMT_TRY(add_array(input, TMT_DATA, tmt_part_of_range(input->source, 0, input->size), &at,
			  err));
	for (size_t number = 1; at < input->size; number++, at += len) {
		char name[32];
		snprintf(name, sizeof(name), "data_%zu", number);
		int rc = add_array(input, tmt_span_of(name),
				   tmt_part_of_range(input->source, at, input->size - at), &len,
				   err);
		if (rc == -ENOEXEC)
			return tmt_unread_range(input, at, input->size - at, err);
		TMT_TRY(tmt_format_skip(input->model, tmt_span_of(name), rc, err));
	}
	return 0;
}

const struct tmt_format tmt_format_npy = {
	.name = "npy",
	.file_names = { "*.npy" },
	.probe = npy_probe,
	.read = npy_read,
};

static int add_member(const struct tmt_zip *zip, const struct tmt_zip_member *member,
		      struct tmt_error *err)
{
	struct tmt_span name = member->name;
	struct tmt_part part;
	uint64_t end = 0;
	bool is_named_as_array = tmt_span_ends(name, ".npy");
	name.len -= is_named_as_array ? strlen(".npy") : 0;
	int rc = tmt_zip_part(zip, member, true, &part, err);
	if (rc == 0)
		rc = add_array(zip->input, name, part, &end, err);
	if (rc == -ENOEXEC && is_named_as_array && member->size == 0)
		rc = tmt_malformed(err, "it is empty");
	if (rc == -ENOEXEC)
		return tmt_unread_member(zip, member, err);
	if (rc == 0 && end < member->size)
		return tmt_model_skip(zip->input->model, member->name,
				      "it has more data after its first array", err);
	return tmt_format_skip(zip->input->model, name, rc, err);
}

int tmt_npz_read(const struct tmt_zip *zip, struct tmt_error *err)
{
	zip->input->model->format = "npz";
	/* Of members with one name NumPy loads the last, so that one gets the plain path. */
	for (size_t i = zip->count; i-- > 0;)
		TMT_TRY(add_member(zip, zip->by_name[i], err));
	return 0;
}
