#include "format/python/numpy_dtype.h"

struct tmt_span tmt_numpy_without_byte_order(struct tmt_span code)
{
	return tmt_span_after(code, code.len > 0 && strchr("<>|=", code.bytes[0]));
}

bool tmt_numpy_is_text_or_time(struct tmt_span code)
{
	struct tmt_span bare = tmt_numpy_without_byte_order(code);
	return bare.len > 1 && tmt_span_has(TMT_SPAN("SUaMm"), bare.bytes[0]);
}

int tmt_numpy_set_dtype(struct tmt_array *array, struct tmt_span code, struct tmt_error *err)
{
	char little[8] = "<";
	struct tmt_span bare = tmt_numpy_without_byte_order(code);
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
