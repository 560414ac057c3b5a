#include "model/dense.h"

#include "model/expression/conversion.h"
#include "model/layout.h"

static const struct {
	const char *layout;
	tmt_conversion_kind *convert;
} layouts[] = {
	{ "dense", tmt_convert_cast },
	{ "quant_group", tmt_convert_quant_group },
	{ "mx", tmt_convert_mx },
	{ "torch.per_tensor_affine", tmt_convert_per_tensor },
	{ "torch.per_channel_affine", tmt_convert_per_channel },
	{ "sparse_coo", tmt_convert_coordinates },
	{ "torch.sparse_coo", tmt_convert_coordinates },
	{ "sparse_csr", tmt_convert_compressed },
	{ "torch.sparse_csr", tmt_convert_compressed },
	{ "torch.sparse_csc", tmt_convert_compressed },
	{ "torch.sparse_bsr", tmt_convert_compressed },
	{ "torch.sparse_bsc", tmt_convert_compressed },
};

/* NULL for a layout whose values we cannot work out. */
static tmt_conversion_kind *kind_for(struct tmt_span layout)
{
	TMT_FOR_ARRAY(row, layouts)
		if (tmt_span_is(layout, row->layout))
			return row->convert;
	return tmt_ggml_can_dequantize(layout) ? tmt_convert_ggml : NULL;
}

static int convert(struct tmt_conversion *conversion, struct tmt_error *err)
{
	const struct tmt_tensor *tensor = conversion->tensor;
	if (tmt_layout_check(tensor, err) < 0)
		return -ENOTSUP;
	tmt_tensor_count(tensor, &conversion->elements);
	if (conversion->elements > INT64_MAX / sizeof(double))
		return tmt_fail(err, ENOTSUP, "it would be larger than any file can be");
	tmt_conversion_kind *kind = kind_for(tensor->layout);
	if (!kind)
		return tmt_fail(err, ENOTSUP, "its layout %s cannot be made dense",
				TMT_SHOW(tensor->layout));
	int rc = kind(conversion, err);
	return rc == -EBADMSG ? -ENOTSUP : rc;
}

int tmt_dense_check(const struct tmt_tensor *tensor, struct tmt_error *err)
{
	return convert(&(struct tmt_conversion){ .tensor = tensor }, err);
}

const struct tmt_dtype *tmt_dense_exact_dtype(const struct tmt_tensor *tensor)
{
	struct tmt_error ignored;
	tmt_conversion_kind *kind = kind_for(tensor->layout);
	bool is_sparse = kind == tmt_convert_coordinates || kind == tmt_convert_compressed;
	if (is_sparse && tmt_dense_check(tensor, &ignored) == 0) {
		const struct tmt_dtype *stored = tmt_tensor_part(tensor, "values")->dtype;
		if (tmt_number_needs_double(tmt_number_type_named(stored->name)))
			return stored;
	}
	return tmt_dtype_named(TMT_SPAN("f32"));
}

int tmt_dense_part(const struct tmt_tensor *tensor, const struct tmt_dtype *dtype,
		   struct tmt_arena *arena, struct tmt_part *out, struct tmt_error *err)
{
	struct tmt_conversion conversion = { .tensor = tensor, .arena = arena };
	TMT_TRY(convert(&conversion, err));
	assert(tmt_number_is_plain_float(tmt_number_type_named(dtype->name)) ||
	       dtype == tmt_dense_exact_dtype(tensor));
	*out = (struct tmt_part){ .name = TMT_DATA,
				  .dtype = dtype,
				  .size = conversion.elements * (dtype->bits / 8),
				  .expression = conversion.result };
	return 0;
}

int tmt_dense_open(struct tmt_runtime *runtime, const struct tmt_tensor *tensor,
		   const struct tmt_dtype *dtype, struct tmt_stream **out, struct tmt_error *err)
{
	TMT_ARENA(arena);
	struct tmt_part part;
	TMT_TRY(tmt_dense_part(tensor, dtype, &arena, &part, err));
	return tmt_part_open(runtime, &part, out, err);
}
