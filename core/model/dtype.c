#include "model/dtype.h"

#include <ctype.h>

static const struct tmt_dtype dtypes[] = {
	{ "u8", 8, "|u1", "uint8", NULL },
	{ "f32", 32, "<f4", "float32", NULL },
	{ "bf16", 16, NULL, "bfloat16", NULL },
	{ "f16", 16, "<f2", "float16", NULL },
	{ "f64", 64, "<f8", "float64", NULL },
	{ "i64", 64, "<i8", "int64", NULL },
	{ "i32", 32, "<i4", "int32", NULL },
	{ "i16", 16, "<i2", "int16", NULL },
	{ "i8", 8, "|i1", "int8", NULL },
	{ "u64", 64, "<u8", "uint64", NULL },
	{ "u32", 32, "<u4", "uint32", NULL },
	{ "u16", 16, "<u2", "uint16", NULL },
	{ "bool", 8, "|b1", "bool_", "u8" },
	{ "complex32", 32, NULL, "chalf", "f16" },
	{ "complex64", 64, "<c8", "cfloat", "f32" },
	{ "complex128", 128, "<c16", "cdouble", "f64" },
	{ "f8_e4m3fn", 8, NULL, "float8_e4m3fn", "u8" },
	{ "f8_e5m2", 8, NULL, "float8_e5m2", "u8" },
	{ "f8_e4m3fnuz", 8, NULL, "float8_e4m3fnuz", "u8" },
	{ "f8_e5m2fnuz", 8, NULL, "float8_e5m2fnuz", "u8" },
	{ "f8_e8m0", 8, NULL, "float8_e8m0fnu", "u8" },
	{ "f6_e2m3", 6, NULL, "float6_e2m3fn", "u8" },
	{ "f6_e3m2", 6, NULL, "float6_e3m2fn", "u8" },
	{ "f4_e2m1", 4, NULL, "float4_e2m1fn", "u8" },
	{ "i4", 4, NULL, "int4", "u8" },
	{ "u4", 4, NULL, "uint4", "u8" },
	{ "i2", 2, NULL, "int2", "u8" },
	{ "u2", 2, NULL, "uint2", "u8" },
};

/* "float" and "int" are missing on purpose: NumPy and PyTorch disagree on their width. */
static const char *const nicknames[][2] = {
	{ "half", "f16" }, { "single", "f32" },	       { "double", "f64" },    { "short", "i16" },
	{ "long", "i64" }, { "torch.float", "f32" },   { "torch.int", "i32" }, { "fp16", "f16" },
	{ "fp32", "f32" }, { "f8_e4m3", "f8_e4m3fn" },
};

const struct tmt_dtype *const tmt_u8 = &dtypes[0];

const struct tmt_dtype *tmt_dtype_named(struct tmt_span name)
{
	TMT_FOR_ARRAY(dtype, dtypes)
		if (tmt_span_is(name, dtype->name))
			return dtype;
	return NULL;
}

static const struct tmt_dtype *find_spelling(const char *text)
{
	const struct tmt_dtype *named = tmt_dtype_of(text);
	if (named)
		return named;
	/* A bare "i8" or "u4" never gets here: it is one of our names, which count bits. */
	const char *numpy_code = text[0] && strchr("<=|", text[0]) ? text + 1 : text;
	TMT_FOR_ARRAY(dtype, dtypes)
		if (strcmp(text, dtype->alias) == 0 ||
		    (dtype->numpy && strcmp(numpy_code, dtype->numpy + 1) == 0))
			return dtype;
	for (size_t i = 0; i < TMT_COUNT(nicknames); i++)
		if (strcmp(text, nicknames[i][0]) == 0)
			return tmt_dtype_of(nicknames[i][1]);
	return NULL;
}

const struct tmt_dtype *tmt_dtype_parse(struct tmt_span spelling)
{
	static const char *const modules[] = { "", "torch.", "numpy.", "np.", "ml_dtypes." };
	char text[40] = "";
	if (spelling.len >= sizeof(text) || tmt_span_has(spelling, '\0'))
		return NULL;
	for (size_t i = 0; i < spelling.len; i++)
		text[i] = (char)tolower((unsigned char)spelling.bytes[i]);

	const struct tmt_dtype *found = NULL;
	for (size_t i = 0; !found && i < TMT_COUNT(modules); i++)
		if (tmt_span_starts(tmt_span_of(text), modules[i]))
			found = find_spelling(text + strlen(modules[i]));
	return found;
}

const struct tmt_dtype *tmt_dtype_storage(const struct tmt_dtype *dtype)
{
	return dtype->stored_as ? tmt_dtype_of(dtype->stored_as) : dtype;
}

bool tmt_dtype_is(const struct tmt_dtype *dtype, const char *name)
{
	return strcmp(dtype->name, name) == 0;
}

bool tmt_dtype_size(const struct tmt_dtype *dtype, uint64_t count, uint64_t *size)
{
	/* Eight elements always fill whole bytes. */
	return !__builtin_mul_overflow(count / 8, dtype->bits, size) &&
	       !__builtin_add_overflow(*size, (count % 8 * dtype->bits + 7) / 8, size);
}

bool tmt_dtype_count(const struct tmt_dtype *dtype, uint64_t size, uint64_t *count)
{
	uint64_t exact;
	*count = size / dtype->bits * 8 + size % dtype->bits * 8 / dtype->bits;
	return tmt_dtype_size(dtype, *count, &exact) && exact == size;
}
