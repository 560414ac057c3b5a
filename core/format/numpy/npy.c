/* NumPy's .npy: a header that is a Python dict literal, and then the data. */
#include "format/numpy/npy.h"

#include "format/python/pickle.h"
#include "model/verify.h"

#include <stdio.h>

/* NumPy itself stops at 10,000 bytes unless it is told otherwise. */
#define MAX_HEADER TMT_MIB

/* An array that is skipped is read, up to this size, to tell whether numbers are lost. */
#define MAX_INSPECTED (4 * TMT_MIB)

static int read_header(struct tmt_runtime *runtime, struct tmt_part whole, struct tmt_arena *arena,
		       struct tmt_npy_header *header, struct tmt_error *err)
{
	TMT_CURSOR(cursor);
	whole.member = NULL; /* checking the CRC would read all of it */
	TMT_TRY(tmt_cursor_open_part(&cursor, runtime, &whole, err));
	struct tmt_span start = tmt_cursor_peek(&cursor, strlen(TMT_NPY_MAGIC));
	TMT_TRY(cursor.rc);
	if (!tmt_span_is(start, TMT_NPY_MAGIC))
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
	if (!tmt_npy_parse_header(text, header))
		return tmt_malformed(err, "its NumPy header is damaged");
	TMT_TRY(tmt_format_check_rank(header->array.rank, err));
	header->array.start = cursor.at;
	tmt_array_pack(&header->array, header->is_fortran);
	return 0;
}

/* Whether pickled objects hold arrays or lists of numbers. Single numbers in a dict are settings.
 */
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
			array->dtype = tmt_dtype_of(types[i].dtype);
			*foreign_type = types[i].foreign_type ? tmt_span_of(types[i].foreign_type) :
								TMT_NO_SPAN;
			return true;
		}
	return false;
}

/* The bytes that an element of a type such as "<U5" or "<M8[ns]" takes, or 0 if that is unknown. */
static uint64_t width_of(struct tmt_span code)
{
	struct tmt_span bare = tmt_numpy_without_byte_order(code),
			digits = tmt_span_after(bare, bare.len > 0);
	uint64_t width;
	if (tmt_span_starts(bare, "M8") || tmt_span_starts(bare, "m8"))
		return 8;
	if (!tmt_span_to_u64(digits, &width) || width > UINT32_MAX)
		return 0;
	return tmt_span_starts(bare, "U") ? 4 * width : width;
}

int tmt_npy_add_array(const struct tmt_format_input *input, struct tmt_span name,
		      struct tmt_part part, uint64_t *end, struct tmt_error *err)
{
	TMT_ARENA(arena);
	struct tmt_model *model = input->model;
	struct tmt_npy_header header = { 0 };
	struct tmt_array *array = &header.array;
	*end = part.size;
	TMT_TRY(read_header(input->runtime, part, &arena, &header, err));
	/* Check the CRC, or damage could make an array of numbers look like one of objects. */
	bool may_be_object = !header.type.bytes || tmt_numpy_is_text_or_time(header.type) ||
			     tmt_span_starts(tmt_numpy_without_byte_order(header.type), "O");
	if (may_be_object && part.size <= MAX_INSPECTED)
		TMT_TRY(tmt_verify_part(input->runtime, &part, err));
	if (!header.type.bytes)
		return (header.has_numeric_fields ? tmt_model_skip : tmt_model_skip_object)(
			model, name, "it is an array of records", err);
	if (tmt_span_starts(tmt_numpy_without_byte_order(header.type), "O")) {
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
	/* Likewise, damage could make the array look smaller than it is. */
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

/* np.save() can be called again and again on one open file. */
static int npy_read(const struct tmt_format_input *input, struct tmt_error *err)
{
	uint64_t at, len;
	TMT_TRY(tmt_npy_add_array(input, TMT_DATA, tmt_part_of_range(input->source, 0, input->size),
				  &at, err));
	for (size_t number = 1; at < input->size; number++, at += len) {
		char name[32];
		snprintf(name, sizeof(name), "data_%zu", number);
		int rc = tmt_npy_add_array(input, tmt_span_of(name),
					   tmt_part_of_range(input->source, at, input->size - at),
					   &len, err);
		if (rc == -ENOEXEC)
			return tmt_unread_range(input, at, input->size - at, err);
		TMT_TRY(tmt_format_skip(input->model, tmt_span_of(name), rc, err));
	}
	return 0;
}

const struct tmt_format tmt_format_npy = {
	.name = "npy",
	.file_names = { "*.npy" },
	.magics = { TMT_NPY_MAGIC },
	.read = npy_read,
};
