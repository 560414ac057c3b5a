/* HDF5's types and errors as ours, and its attributes as CBOR. */
#include "format/hdf5/helper/helper.h"

#define MAX_ATTRIBUTE (64 * TMT_MIB)

static const char *float_name(hid_t type)
{
	size_t sign, exponent_at, exponent, mantissa_at, mantissa, size = H5Tget_size(type);
	if (H5Tget_class(type) != H5T_FLOAT || H5Tget_order(type) > H5T_ORDER_BE ||
	    H5Tget_fields(type, &sign, &exponent_at, &exponent, &mantissa_at, &mantissa) < 0 ||
	    mantissa_at != 0 || exponent_at != mantissa || 1 + exponent + mantissa != 8 * size ||
	    exponent < 5 || exponent > 11 ||
	    H5Tget_ebias(type) != ((size_t)1 << (exponent - 1)) - 1)
		return NULL;
	if (size == 2)
		return mantissa == 10 ? "f16" : mantissa == 7 ? "bf16" : NULL;
	return size == 4 && mantissa == 23 ? "f32" : size == 8 && mantissa == 52 ? "f64" : NULL;
}

static const char *integer_name(hid_t type)
{
	static const char *const names[2][9] = {
		{ [1] = "u8", [2] = "u16", [4] = "u32", [8] = "u64" },
		{ [1] = "i8", [2] = "i16", [4] = "i32", [8] = "i64" }
	};
	size_t size = H5Tget_size(type);
	return size <= 8 ? names[H5Tget_sign(type) == H5T_SGN_2][size] : NULL;
}

/* A complex number is a compound of two members, which h5py and MATLAB name differently. NULL for
 * any other compound. */
static const char *const *complex_members(hid_t type)
{
	static const char *const names[][2] = { { "r", "i" }, { "real", "imag" }, { "re", "im" } };
	for (size_t i = 0; H5Tget_nmembers(type) == 2 && i < TMT_COUNT(names); i++)
		if (H5Tget_member_index(type, names[i][0]) == 0 &&
		    H5Tget_member_index(type, names[i][1]) == 1)
			return names[i];
	return NULL;
}

/* A pair of `half`, into which libhdf5 converts the complex `type`. Close it. */
static hid_t complex_of(hid_t type, hid_t half)
{
	const char *const *names = complex_members(type);
	hid_t pair = H5Tcreate(H5T_COMPOUND, 2 * H5Tget_size(half));
	for (size_t i = 0; names && i < 2; i++)
		H5Tinsert(pair, names[i], i * H5Tget_size(half), half);
	return pair;
}

static const char *complex_name(hid_t type)
{
	if (!complex_members(type))
		return NULL;
	AUTOID real = H5Tget_member_type(type, 0);
	AUTOID imaginary = H5Tget_member_type(type, 1);
	size_t half = H5Tget_size(real);
	if (!float_name(real) || H5Tequal(real, imaginary) <= 0 || H5Tget_size(type) != 2 * half ||
	    H5Tget_member_offset(type, 1) != half)
		return NULL;
	return half == 4 ? "complex64" : half == 8 ? "complex128" : NULL;
}

static bool is_bool(hid_t type)
{
	int8_t no, yes;
	return H5Tget_size(type) == 1 && H5Tget_nmembers(type) == 2 &&
	       H5Tenum_valueof(type, "FALSE", &no) >= 0 &&
	       H5Tenum_valueof(type, "TRUE", &yes) >= 0 && no == 0 && yes == 1;
}

/* Keras 3 writes bfloat16 as opaque bytes, and says so in an attribute. */
static bool is_marked_bfloat16(hid_t dataset)
{
	TMT_BUFFER(map);
	tmt_buffer_add_byte(&map, TMT_CBOR_MAP << 5 | TMT_CBOR_INDEFINITE);
	helper_add_attributes(dataset, TMT_SPAN(""), &map);
	tmt_buffer_add_byte(&map, TMT_CBOR_BREAK);
	return !map.failed &&
	       tmt_cbor_text_is(tmt_cbor_get(tmt_buffer_span(&map), "dtype"), "bfloat16");
}

const char *helper_dtype(hid_t dataset, hid_t type)
{
	H5T_class_t class = H5Tget_class(type);
	if (class == H5T_ENUM) {
		AUTOID base = H5Tget_super(type);
		return is_bool(type) ? "bool" : integer_name(base);
	}
	if (class == H5T_OPAQUE)
		return H5Tget_size(type) == 2 && is_marked_bfloat16(dataset) ? "bf16" : NULL;
	return class == H5T_INTEGER  ? integer_name(type) :
	       class == H5T_COMPOUND ? complex_name(type) :
				       float_name(type);
}

bool helper_holds_numbers(hid_t type)
{
	H5T_class_t class = H5Tget_class(type);
	if (class == H5T_ARRAY || class == H5T_VLEN) {
		AUTOID element = H5Tget_super(type);
		return helper_holds_numbers(element);
	}
	for (int i = 0; class == H5T_COMPOUND && i < H5Tget_nmembers(type); i++) {
		AUTOID member = H5Tget_member_type(type, (unsigned)i);
		if (helper_holds_numbers(member))
			return true;
	}
	return class != H5T_COMPOUND && class != H5T_STRING && class != H5T_REFERENCE;
}

hid_t helper_little_endian(hid_t type)
{
	H5T_class_t class = H5Tget_class(type);
	size_t size = H5Tget_size(type);
	if (class == H5T_COMPOUND)
		return complex_of(type, size == 8 ? H5T_IEEE_F32LE : H5T_IEEE_F64LE);
	hid_t little = class == H5T_ENUM ? H5Tget_super(type) : H5Tcopy(type);
	if (class == H5T_INTEGER || class == H5T_ENUM) {
		H5Tset_offset(little, 0);
		H5Tset_precision(little, 8 * size);
	}
	if (class != H5T_OPAQUE)
		H5Tset_order(little, H5T_ORDER_LE);
	return little;
}

static void add_string(struct tmt_buffer *out, const char *bytes, size_t most)
{
	struct tmt_span text = { bytes, bytes ? strnlen(bytes, most) : 0 };
	tmt_cbor_add_head(out, tmt_utf8_valid(text) ? TMT_CBOR_TEXT : TMT_CBOR_BYTES, text.len);
	tmt_buffer_add_span(out, text);
}

/* Each number is a list of its real and its imaginary part. */
static bool add_complex_values(hid_t attribute, size_t count, struct tmt_buffer *out)
{
	AUTOID type = H5Aget_type(attribute);
	AUTOID pair = complex_of(type, H5T_NATIVE_DOUBLE);
	TMT_AUTOFREE double *parts = calloc(2 * count + 1, sizeof(*parts));
	if (!parts || H5Aread(attribute, pair, parts) < 0)
		return false;
	for (size_t i = 0; i < count; i++) {
		tmt_cbor_add_head(out, TMT_CBOR_ARRAY, 2);
		tmt_cbor_add_float(out, parts[2 * i]);
		tmt_cbor_add_float(out, parts[2 * i + 1]);
	}
	return true;
}

/* Adds the values of an attribute that holds strings or numbers, and is false for any other. */
static bool add_values(hid_t attribute, size_t count, struct tmt_buffer *out)
{
	AUTOID type = H5Aget_type(attribute);
	H5T_class_t class = H5Tget_class(type);
	if (class == H5T_COMPOUND && complex_name(type))
		return count <= MAX_ATTRIBUTE / sizeof(double) &&
		       add_complex_values(attribute, count, out);
	bool is_integer = class == H5T_INTEGER || class == H5T_ENUM;
	bool is_signed = is_integer && H5Tget_sign(type) == H5T_SGN_2,
	     is_variable = H5Tis_variable_str(type) > 0;
	hid_t memory = class == H5T_FLOAT ? H5T_NATIVE_DOUBLE :
		       is_signed	  ? H5T_NATIVE_INT64 :
		       is_integer	  ? H5T_NATIVE_UINT64 :
					    type;
	size_t width = H5Tget_size(memory);
	if ((!is_integer && class != H5T_FLOAT && class != H5T_STRING) || width == 0 ||
	    count > MAX_ATTRIBUTE / width)
		return false;
	TMT_AUTOFREE char *values = calloc(count + 1, width);
	if (!values || H5Aread(attribute, memory, values) < 0)
		return false;
	for (size_t i = 0; i < count; i++) {
		void *value = values + i * width;
		if (class == H5T_FLOAT) {
			tmt_cbor_add_float(out, *(double *)value);
		} else if (is_integer) {
			bool is_negative = is_signed && *(int64_t *)value < 0;
			tmt_cbor_add_head(out, is_negative ? TMT_CBOR_NEGATIVE : TMT_CBOR_UINT,
					  is_negative ? ~*(uint64_t *)value : *(uint64_t *)value);
		} else if (is_variable) {
			add_string(out, *(char **)value, TMT_GIB);
			H5free_memory(*(char **)value);
		} else {
			add_string(out, value, width);
		}
	}
	return true;
}

struct collection {
	struct tmt_span prefix;
	struct tmt_buffer *out;
};

/* An attribute of any other type is null. */
static herr_t add_attribute(hid_t object, const char *name, const H5A_info_t *info, void *context)
{
	const struct collection *collection = context;
	struct tmt_buffer *out = collection->out;
	TMT_BUFFER(key);
	tmt_buffer_add_escaped(&key, collection->prefix);
	tmt_buffer_add_escaped(&key, tmt_span_of(name));
	tmt_cbor_add_text(out, tmt_buffer_span(&key));

	AUTOID attribute = H5Aopen(object, name, H5P_DEFAULT);
	AUTOID space = H5Aget_space(attribute);
	hssize_t count = H5Sget_simple_extent_npoints(space);
	size_t start = out->len;
	if (H5Sget_simple_extent_type(space) != H5S_SCALAR)
		tmt_cbor_add_head(out, TMT_CBOR_ARRAY, (uint64_t)count);
	if (count < 0 || !add_values(attribute, (size_t)count, out)) {
		out->len = start;
		tmt_buffer_add_byte(out, TMT_CBOR_NULL);
	}
	return 0;
}

void helper_add_attributes(hid_t object, struct tmt_span prefix, struct tmt_buffer *out)
{
	H5Aiterate2(object, H5_INDEX_NAME, H5_ITER_INC, NULL, add_attribute,
		    &(struct collection){ prefix, out });
}

const char *helper_why_attribute_is_lost(hid_t object, const char *name)
{
	AUTOID attribute = H5Aopen(object, name, H5P_DEFAULT);
	AUTOID type = H5Aget_type(attribute);
	AUTOID space = H5Aget_space(attribute);
	hssize_t count = H5Sget_simple_extent_npoints(space);
	H5T_class_t class = H5Tget_class(type);
	/* Dimension scales keep their links in records of a reference and an index. */
	if (count == 0 || !helper_holds_numbers(type) || H5Tdetect_class(type, H5T_REFERENCE) > 0)
		return NULL;
	if (class != H5T_INTEGER && class != H5T_ENUM && class != H5T_FLOAT &&
	    (class != H5T_COMPOUND || !complex_name(type)))
		return "it is an attribute of records, lists or an unusual type of number";
	if ((uint64_t)count > MAX_ATTRIBUTE / sizeof(double))
		return "it is an attribute that is over the limit of 8 Mi numbers";
	TMT_BUFFER(values);
	return add_values(attribute, (size_t)count, &values) ?
		       NULL :
		       "it is an attribute that " HELPER_LIBRARY " cannot read";
}

static herr_t keep_innermost(unsigned depth, const H5E_error2_t *error, void *err)
{
	if (depth == 0 && error->desc)
		tmt_error_set(err, "%s", error->desc);
	return 0;
}

int helper_fail(const char *what, struct tmt_error *err)
{
	tmt_error_set(err, "libhdf5 gives no reason");
	H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_innermost, err);
	return tmt_fail_in(err, -EBADMSG, "%s", what);
}
