#include "fixture.h"
#include "model/type_spec.h"
#include "suites.h"

static const char *const dtypes[][2] = {
	{ "f32", "f32" },
	{ "float32", "f32" },
	{ "<f4", "f32" },
	{ "F16", "f16" },
	{ "torch.bfloat16", "bf16" },
	{ "i8", "i8" },
	{ "<i8", "i64" },
	{ "|b1", "bool" },
	{ "u4", "u4" },
	{ "<u4", "u32" },
	{ "<c8", "complex64" },
	{ "np.uint8\n", "u8" },
	{ "x.new/1", "x.new/1" },
	{ "f8_e3m4", "f8_e3m4" },
	{ "torch.float8_e4m3fn", "f8_e4m3fn" },
	{ ">f4", NULL },
	{ "<f16", NULL },
	{ "float", NULL },
	{ "flaot32", NULL },
	{ "", NULL },
};

START_TEST(dtype_spellings)
{
	struct tmt_type_spec type = { 0 };
	int rc = tmt_type_spec_set_dtype(&type, tmt_span_of(dtypes[_i][0]), &err);
	ck_assert_int_eq(rc, dtypes[_i][1] ? 0 : -EINVAL);
	struct tmt_part part = { .dtype = type.dtype, .foreign_type = type.foreign_type };
	if (dtypes[_i][1])
		assert_span_is(tmt_part_type_name(&part), dtypes[_i][1]);
}

/* A spelling, and what it makes of 24 bytes of f32; "flat" if it does not fit. */
static const char *const shapes[][2] = {
	{ "[2,3]", "[2,3]" },
	{ "2,3", "[2,3]" },
	{ "2x3", "[2,3]" },
	{ "2 3", "[2,3]" },
	{ "(2, 3)", "[2,3]" },
	{ "(6,)", "[6]" },
	{ "-1,2", "[3,2]" },
	{ "1x-1x3", "[1,2,3]" },
	{ "torch.Size([3, 2])", "[3,2]" },
	{ "[]", "flat" },
	{ "2,4", "flat" },
	{ "-1,4", "flat" },
	{ "0,-1", "flat" },
	{ "4294967296,4294967296", "flat" },
	{ "-1,-1", NULL },
	{ "2,,3", NULL },
	{ "2.0,3", NULL },
	{ "-2,3", NULL },
	{ "2x", NULL },
	{ "[2,3", NULL },
	{ "", NULL },
	{ "18446744073709551616", NULL },
};

START_TEST(shape_spellings)
{
	struct tmt_type_spec type = { .dtype = tmt_dtype_named(TMT_SPAN("f32")),
				      .layout = TMT_DENSE };
	int rc = tmt_type_spec_set_shape(&type, tmt_span_of(shapes[_i][0]), &err);
	ck_assert_int_eq(rc, shapes[_i][1] ? 0 : -EINVAL);
	if (!shapes[_i][1])
		return;

	struct tmt_part part = { .name = TMT_DATA, .size = 24 };
	TMT_TENSOR_BUILDER(builder);
	TMT_BUFFER(shown);
	builder.tensor = (struct tmt_tensor){ .parts = &part, .part_count = 1 };
	rc = tmt_type_spec_fit_file(&type, NULL, &builder, &err);
	tmt_tensor_add_shape(&shown, &builder.tensor);
	bool is_flat = strcmp(shapes[_i][1], "flat") == 0;
	ck_assert_int_eq(rc, is_flat ? -EBADMSG : 0);
	ck_assert_str_eq(tmt_buffer_string(&shown), is_flat ? "[6]" : shapes[_i][1]);
}

START_TEST(sizes_of_types_smaller_than_a_byte)
{
	const struct tmt_dtype *f4 = tmt_dtype_named(TMT_SPAN("f4_e2m1"));
	const struct tmt_dtype *f6 = tmt_dtype_named(TMT_SPAN("f6_e2m3"));
	uint64_t value;
	ck_assert(tmt_dtype_size(f4, 5, &value) && value == 3);
	ck_assert(tmt_dtype_size(f4, UINT64_MAX, &value) && value == (uint64_t)1 << 63);
	ck_assert(tmt_dtype_count(f4, 3, &value) && value == 6);
	ck_assert(tmt_dtype_count(f6, 3, &value) && value == 4);
	ck_assert(!tmt_dtype_size(tmt_dtype_named(TMT_SPAN("f32")), (uint64_t)1 << 62, &value));
}

void add_type_spec_tests(TCase *tests)
{
	tcase_add_loop_test(tests, dtype_spellings, 0, TMT_COUNT(dtypes));
	tcase_add_loop_test(tests, shape_spellings, 0, TMT_COUNT(shapes));
	tcase_add_test(tests, sizes_of_types_smaller_than_a_byte);
}
