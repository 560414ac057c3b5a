/* The type of a Zarr array's elements, and its fill value. */
#include "format/zarr/zarr.h"
#include "stream/numeric/numbers.h"

#include <math.h>

bool tmt_zarr_holds_objects(struct tmt_span document)
{
	static const char *const names[] = { "string",
					     "bytes",
					     "variable_length_bytes",
					     "fixed_length_utf32",
					     "null_terminated_bytes",
					     "numpy.datetime64",
					     "numpy.timedelta64" };
	struct tmt_span type = tmt_cbor_get(document, "data_type"), code;
	TMT_FOR_ARRAY(name, names)
		if (tmt_cbor_text_is(type, *name) ||
		    tmt_cbor_text_is(tmt_cbor_get(type, "name"), *name))
			return true;
	TMT_FOR_CBOR_ITEMS(filter, tmt_cbor_get(document, "filters"))
		if (tmt_cbor_text_is(tmt_cbor_get(filter, "id"), "vlen-utf8") ||
		    tmt_cbor_text_is(tmt_cbor_get(filter, "id"), "vlen-bytes"))
			return true;
	return tmt_cbor_text(tmt_cbor_get(document, "dtype"), &code) && code.len > 1 &&
	       tmt_span_has(TMT_SPAN("<>|"), code.bytes[0]) &&
	       tmt_span_has(TMT_SPAN("SUMm"), code.bytes[1]);
}

int tmt_zarr_set_type(struct zarr_array *array, struct tmt_span type, struct tmt_error *err)
{
	char code[sizeof("<c16")];
	struct tmt_span name;
	if (!tmt_cbor_text(type, &name) && !tmt_cbor_text(tmt_cbor_get(type, "name"), &name))
		return tmt_fail(err, ENOTSUP, "its elements are records");
	struct tmt_span little = name;
	if (tmt_span_starts(name, ">") && name.len < sizeof(code)) {
		little.bytes = memcpy(code, name.bytes, name.len);
		code[0] = '<';
		array->is_big_endian = true;
	}
	/* Without its byte order, NumPy's "i8" would be taken for ours, which counts bits. */
	array->dtype = name.len > 2 ? tmt_dtype_parse(little) : NULL;
	if (!array->dtype)
		return tmt_fail(err, ENOTSUP, "its type '%s' is not read", TMT_SHOW(name));
	return 0;
}

static bool write_hex(struct tmt_span digits, size_t width, uint8_t *out)
{
	static const char hex[] = "0123456789abcdef";
	if (digits.len != 2 * width)
		return false;
	for (size_t i = 0; i < digits.len; i++) {
		const char *digit = strchr(hex, digits.bytes[i] | 0x20);
		if (!digit)
			return false;
		out[width - 1 - i / 2] |= (uint8_t)((digit - hex) << (i % 2 ? 0 : 4));
	}
	return true;
}

static bool get_real(struct tmt_span value, double *out)
{
	enum tmt_cbor_kind kind = tmt_cbor_kind(value);
	if (kind == TMT_CBOR_UINT || kind == TMT_CBOR_NEGATIVE || kind == TMT_CBOR_FLOAT)
		*out = tmt_cbor_number(value);
	else if (tmt_cbor_text_is(value, "NaN"))
		*out = NAN;
	else if (tmt_cbor_text_is(value, "Infinity"))
		*out = INFINITY;
	else if (tmt_cbor_text_is(value, "-Infinity"))
		*out = -INFINITY;
	else
		return false;
	return true;
}

static bool write_float(const struct tmt_dtype *dtype, struct tmt_span value, uint8_t *out)
{
	const struct tmt_number_type *type = tmt_number_type_named(dtype->name);
	struct tmt_span text;
	double real;
	uint64_t written = 0;
	if (tmt_cbor_text(value, &text) && tmt_span_starts(text, "0x"))
		return write_hex(tmt_span_after(text, 2), tmt_divide_up(dtype->bits, 8), out);
	if (!get_real(value, &real))
		return false;
	if (!type || !tmt_number_is_plain_float(type))
		return real == 0 && !signbit(real) && !tmt_dtype_is(dtype, "f8_e8m0");
	if (dtype->bits == 64)
		memcpy(&written, &real, sizeof(real));
	else
		type->from_doubles(&real, 1, &written);
	memcpy(out, &written, dtype->bits / 8);
	return true;
}

static bool write_complex(const struct tmt_dtype *dtype, struct tmt_span value, uint8_t *out)
{
	const struct tmt_dtype *half = tmt_dtype_storage(dtype);
	if (tmt_cbor_kind(value) != TMT_CBOR_ARRAY)
		return write_float(half, value, out);
	bool is_valid = tmt_cbor_count(value) == 2;
	size_t count = 0;
	TMT_FOR_CBOR_ITEMS(item, value)
		is_valid = is_valid && write_float(half, item, out + count++ * half->bits / 8);
	return is_valid;
}

static bool write_integer(const struct tmt_dtype *dtype, struct tmt_span value, uint8_t *out)
{
	struct tmt_cbor_head head = tmt_cbor_head(value.bytes);
	bool is_negative = head.kind == TMT_CBOR_NEGATIVE, is_signed = dtype->name[0] == 'i';
	unsigned bits = tmt_dtype_is(dtype, "bool") ? 1 : dtype->bits - is_signed;
	uint64_t size = head.argument;
	if (head.kind == TMT_CBOR_BOOL) {
		size = (uint8_t)value.bytes[0] == TMT_CBOR_TRUE;
	} else if (head.kind == TMT_CBOR_FLOAT) {
		double real = tmt_cbor_number(value);
		if (real != trunc(real) || fabs(real) > 0x1p53)
			return false;
		is_negative = real < 0;
		size = (uint64_t)fabs(real) - is_negative;
	} else if (head.kind != TMT_CBOR_UINT && !is_negative) {
		return false;
	}
	tmt_store_le64(out, is_negative ? ~size : size);
	return (is_signed || !is_negative) && (bits == 64 || size >> bits == 0);
}

void tmt_zarr_set_fill(struct zarr_array *array, struct tmt_span value)
{
	const struct tmt_dtype *dtype = array->dtype;
	if (!value.bytes || tmt_cbor_is_null(value))
		array->has_fill = true;
	else if (dtype->name[0] == 'c')
		array->has_fill = write_complex(dtype, value, array->fill);
	else if (dtype->name[0] == 'f' || tmt_dtype_is(dtype, "bf16"))
		array->has_fill = write_float(dtype, value, array->fill);
	else
		array->has_fill = write_integer(dtype, value, array->fill);
}
