#include "model/dense.h"

#include "model/block_type.h"
#include "model/layout.h"
#include "model/recipe.h"

uint64_t tmt_recipe_product(const uint64_t *sizes, size_t count)
{
	uint64_t product;
	return tmt_tensor_count(&(struct tmt_tensor){ .shape = sizes, .rank = count }, &product) ?
		       product :
		       UINT64_MAX;
}

int tmt_recipe_use(struct tmt_recipe *recipe, struct tmt_numbers *numbers,
		   const struct tmt_tensor *tensor, const char *name, const char *as,
		   uint64_t count, struct tmt_error *err)
{
	const struct tmt_part *part = tmt_tensor_part(tensor, name);
	if (!part)
		return tmt_malformed(err, "it has no part '%s'", name);
	const struct tmt_dtype *dtype = as ? tmt_dtype_named(tmt_span_of(as)) : part->dtype;
	uint64_t size;
	numbers->type = tmt_number_type_named(dtype->name);
	if (part->foreign_type.bytes || !numbers->type)
		return tmt_malformed(err, "its type %s cannot be read as real numbers",
				     TMT_SHOW(tmt_part_type_name(part)));
	if (!tmt_dtype_size(dtype, count, &size) || size != part->size)
		return tmt_malformed(err, "its part '%s' does not hold %" PRIu64 " of %s", name,
				     count, dtype->name);
	assert(recipe->input_count < TMT_RECIPE_INPUTS);
	recipe->inputs[recipe->input_count].part = part;
	recipe->inputs[recipe->input_count++].numbers = numbers;
	return 0;
}

static int recipe_cast(const struct tmt_tensor *tensor, struct tmt_recipe *recipe,
		       struct tmt_error *err)
{
	recipe->kind = TMT_RECIPE_CAST;
	return tmt_recipe_use(recipe, &recipe->stored, tensor, "data", NULL, recipe->elements, err);
}

static int recipe_ggml(const struct tmt_tensor *tensor, struct tmt_recipe *recipe,
		       struct tmt_error *err)
{
	const struct tmt_block_type *blocks = tmt_block_type_of(tensor->layout);
	recipe->kind = TMT_RECIPE_GGML;
	if (tmt_block_type_is_big_endian(tensor->attributes))
		return tmt_malformed(
			err, "its blocks are from a big-endian file, and writers differ on those");
	if (recipe->elements % blocks->elements)
		return tmt_malformed(err, "its shape is not whole blocks");
	return tmt_recipe_use(recipe, &recipe->stored, tensor, "data", "u8",
			      recipe->elements / blocks->elements * blocks->bytes, err);
}

static const struct {
	const char *layout;
	int (*fill)(const struct tmt_tensor *tensor, struct tmt_recipe *recipe,
		    struct tmt_error *err);
} layouts[] = {
	{ "dense", recipe_cast },
	{ "quant_group", tmt_recipe_quant_group },
	{ "mx", tmt_recipe_mx },
	{ "torch.per_tensor_affine", tmt_recipe_per_tensor },
	{ "torch.per_channel_affine", tmt_recipe_per_channel },
	{ "sparse_coo", tmt_recipe_coordinates },
	{ "torch.sparse_coo", tmt_recipe_coordinates },
	{ "sparse_csr", tmt_recipe_compressed },
	{ "torch.sparse_csr", tmt_recipe_compressed },
	{ "torch.sparse_csc", tmt_recipe_compressed },
	{ "torch.sparse_bsr", tmt_recipe_compressed },
	{ "torch.sparse_bsc", tmt_recipe_compressed },
};

static int find_recipe(const struct tmt_tensor *tensor, struct tmt_recipe *recipe,
		       struct tmt_error *err)
{
	*recipe = (struct tmt_recipe){ 0 };
	TMT_TRY(tmt_layout_check(tensor, err));
	tmt_tensor_count(tensor, &recipe->elements);
	if (recipe->elements > INT64_MAX / sizeof(double))
		return tmt_malformed(err, "it would be larger than any file can be");
	if (tmt_ggml_can_dequantize(tensor->layout))
		return recipe_ggml(tensor, recipe, err);
	for (size_t i = 0; i < TMT_COUNT(layouts); i++)
		if (tmt_span_is(tensor->layout, layouts[i].layout))
			return layouts[i].fill(tensor, recipe, err);
	return tmt_malformed(err, "its layout %s cannot be made dense", TMT_SHOW(tensor->layout));
}

int tmt_dense_check(const struct tmt_tensor *tensor, struct tmt_error *err)
{
	struct tmt_recipe recipe;
	return find_recipe(tensor, &recipe, err) < 0 ? -ENOTSUP : 0;
}

const struct tmt_dtype *tmt_dense_exact_dtype(const struct tmt_tensor *tensor)
{
	struct tmt_recipe recipe;
	struct tmt_error ignored;
	const struct tmt_dtype *f32 = tmt_dtype_named(TMT_SPAN("f32"));
	if (find_recipe(tensor, &recipe, &ignored) < 0)
		return f32;
	if (recipe.kind == TMT_RECIPE_SPARSE && tmt_number_needs_double(recipe.sparse.values.type))
		return tmt_tensor_part(tensor, "values")->dtype;
	return f32;
}

static int open_recipe(struct tmt_runtime *runtime, struct tmt_recipe *recipe,
		       const struct tmt_tensor *tensor, const struct tmt_dtype *dtype,
		       struct tmt_stream **out, struct tmt_error *err)
{
	struct tmt_values_shape shape = { tmt_number_type_named(dtype->name), recipe->elements,
					  tensor->name };
	assert(tmt_number_is_plain_float(shape.type) || dtype == tmt_dense_exact_dtype(tensor));
	for (size_t i = 0; i < recipe->input_count; i++)
		TMT_TRY(tmt_part_open(runtime, recipe->inputs[i].part,
				      &recipe->inputs[i].numbers->stream, err));
	switch (recipe->kind) {
	case TMT_RECIPE_CAST:
		return tmt_cast_open(&recipe->stored, shape, out, err);
	case TMT_RECIPE_GGML:
		return tmt_ggml_open(recipe->stored.stream, tensor->layout, shape, out, err);
	case TMT_RECIPE_AFFINE:
		return tmt_affine_open(&recipe->affine, shape, out, err);
	default:
		return tmt_scatter_open(&recipe->sparse, shape, out, err);
	}
}

int tmt_dense_open(struct tmt_runtime *runtime, const struct tmt_tensor *tensor,
		   const struct tmt_dtype *dtype, struct tmt_stream **out, struct tmt_error *err)
{
	struct tmt_recipe recipe;
	if (find_recipe(tensor, &recipe, err) < 0)
		return -ENOTSUP;
	int rc = open_recipe(runtime, &recipe, tensor, dtype, out, err);
	for (size_t i = 0; i < recipe.input_count; i++)
		tmt_stream_unref(recipe.inputs[i].numbers->stream);
	return rc;
}
