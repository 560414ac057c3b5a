/* The layouts of codes with scales: zTensor's groups and MX blocks, and PyTorch's affine types. */
#include "base/cbor.h"
#include "model/recipe.h"

static struct tmt_affine *start(struct tmt_recipe *recipe)
{
	recipe->kind = TMT_RECIPE_AFFINE;
	recipe->affine = (struct tmt_affine){
		.scale = 1, .span = UINT64_MAX, .wrap = UINT64_MAX, .lanes = 1
	};
	return &recipe->affine;
}

static int get_real(struct tmt_span map, const char *key, double *out, struct tmt_error *err)
{
	struct tmt_span item = tmt_cbor_get(map, key);
	enum tmt_cbor_kind kind = tmt_cbor_kind(item);
	if (kind != TMT_CBOR_UINT && kind != TMT_CBOR_NEGATIVE && kind != TMT_CBOR_FLOAT)
		return tmt_malformed(err, "it needs a number as its attribute '%s'", key);
	*out = tmt_cbor_number(item);
	return 0;
}

/* For an attribute that the layout's check has seen. */
static uint64_t get_checked(struct tmt_span map, const char *key)
{
	uint64_t number = 0;
	tmt_cbor_uint(tmt_cbor_get(map, key), &number);
	return number;
}

static uint64_t elements_after(const struct tmt_tensor *tensor, size_t axis)
{
	return tmt_recipe_product(tensor->shape + axis + 1, tensor->rank - axis - 1);
}

/* These return the number of scales. */
static uint64_t share_by_channel(const struct tmt_tensor *tensor, size_t axis,
				 struct tmt_affine *affine)
{
	affine->span = elements_after(tensor, axis);
	return affine->wrap = tensor->shape[axis];
}

static uint64_t share_by_group(const struct tmt_tensor *tensor, struct tmt_recipe *recipe)
{
	uint64_t axis = get_checked(tensor->attributes, "axis"),
		 group = get_checked(tensor->attributes, "group_size");
	uint64_t scales = tmt_part_count(tmt_tensor_part(tensor, "scales"));
	if (group == 0 && scales == tensor->shape[axis])
		return share_by_channel(tensor, axis, &recipe->affine);
	/* The specification can also be read as giving each element a scale, or each whole axis. */
	if (group == 0)
		group = scales == recipe->elements ? 1 : tmt_max(tensor->shape[axis], 1);
	recipe->affine.lanes = elements_after(tensor, axis);
	recipe->affine.span = group * recipe->affine.lanes;
	return recipe->elements / group;
}

static int use_packed(struct tmt_recipe *recipe, struct tmt_numbers *numbers,
		      const struct tmt_tensor *tensor, const char *name, uint64_t count,
		      struct tmt_error *err)
{
	static const char *const codes[9] = { [2] = "u2", [4] = "u4", [8] = "u8" };
	const char *type = codes[get_checked(tensor->attributes, "bits")];
	struct tmt_span packing = tmt_cbor_get(tensor->attributes, "packing"),
			order = tmt_cbor_get(packing, "order");
	uint64_t per_word = get_checked(packing, "per_word");
	if (!type ||
	    (!tmt_cbor_text_is(order, "lsb_first") && !tmt_cbor_text_is(order, "msb_first")) ||
	    count % per_word)
		return tmt_malformed(err, "its packing is unknown");
	numbers->reversed = tmt_cbor_text_is(order, "msb_first") ? (unsigned)per_word : 0;
	/* A code that is a whole word has that word's sign. */
	return tmt_recipe_use(recipe, numbers, tensor, name, per_word == 1 ? NULL : type, count,
			      err);
}

static bool is_wide(const struct tmt_numbers *numbers)
{
	return numbers->type && tmt_number_needs_double(numbers->type);
}

static int use_groups(const struct tmt_tensor *tensor, struct tmt_recipe *recipe,
		      struct tmt_error *err)
{
	struct tmt_affine *affine = start(recipe);
	uint64_t groups = share_by_group(tensor, recipe);
	TMT_TRY(use_packed(recipe, &affine->codes, tensor, "data", recipe->elements, err));

	struct tmt_span scaling = tmt_cbor_get(tensor->attributes, "scale_form");
	bool has_exponents = tmt_cbor_text_is(scaling, "e8m0_exponent");
	if (!has_exponents && !tmt_cbor_text_is(scaling, "f32_factors") &&
	    !tmt_cbor_text_is(scaling, "f16_factors"))
		return tmt_malformed(err, "its 'scale_form' is unknown");
	TMT_TRY(tmt_recipe_use(recipe, &affine->scales, tensor, "scales",
			       has_exponents ? "f8_e8m0" : NULL, groups, err));

	struct tmt_span zero_point = tmt_cbor_get(tensor->attributes, "zero_point");
	struct tmt_span form = tmt_cbor_get(zero_point, "form"),
			packing = tmt_cbor_get(zero_point, "packing");
	if (tmt_cbor_text_is(form, "none"))
		return 0;
	if (tmt_cbor_text_is(form, "implied"))
		return get_real(zero_point, "value", &affine->zero, err);
	if (tmt_cbor_text_is(form, "tensor") && tmt_cbor_text_is(packing, "same_as_data"))
		return use_packed(recipe, &affine->zeros, tensor, "zeros", groups, err);
	if (tmt_cbor_text_is(form, "tensor") && tmt_cbor_text_is(packing, "plain"))
		return tmt_recipe_use(recipe, &affine->zeros, tensor, "zeros", NULL, groups, err);
	return tmt_malformed(err, "its 'zero_point' is unknown");
}

int tmt_recipe_quant_group(const struct tmt_tensor *tensor, struct tmt_recipe *recipe,
			   struct tmt_error *err)
{
	struct tmt_affine *affine = &recipe->affine;
	TMT_TRY(use_groups(tensor, recipe, err));
	affine->in_doubles = is_wide(&affine->scales) || is_wide(&affine->zeros) ||
			     (float)affine->zero != affine->zero;
	return 0;
}

static int use_torch_codes(const struct tmt_tensor *tensor, struct tmt_recipe *recipe,
			   struct tmt_error *err)
{
	struct tmt_affine *affine = &recipe->affine;
	TMT_TRY(tmt_recipe_use(recipe, &affine->codes, tensor, "data", NULL, recipe->elements,
			       err));
	affine->in_doubles = is_wide(&affine->codes);
	return 0;
}

int tmt_recipe_mx(const struct tmt_tensor *tensor, struct tmt_recipe *recipe, struct tmt_error *err)
{
	struct tmt_affine *affine = start(recipe);
	affine->span = get_checked(tensor->attributes, "block_size");
	/* OCP's INT8 is a fixed-point number with six bits of fraction. */
	if (tmt_dtype_is(tmt_tensor_part(tensor, "data")->dtype, "i8"))
		affine->scale = 0x1p-6;
	TMT_TRY(tmt_recipe_use(recipe, &affine->codes, tensor, "data", NULL, recipe->elements,
			       err));
	return tmt_recipe_use(recipe, &affine->scales, tensor, "scales", NULL,
			      recipe->elements / affine->span, err);
}

int tmt_recipe_per_tensor(const struct tmt_tensor *tensor, struct tmt_recipe *recipe,
			  struct tmt_error *err)
{
	struct tmt_affine *affine = start(recipe);
	TMT_TRY(get_real(tensor->attributes, "scale", &affine->scale, err));
	TMT_TRY(get_real(tensor->attributes, "zero_point", &affine->zero, err));
	affine->scale = (float)affine->scale; /* as PyTorch does */
	return use_torch_codes(tensor, recipe, err);
}

int tmt_recipe_per_channel(const struct tmt_tensor *tensor, struct tmt_recipe *recipe,
			   struct tmt_error *err)
{
	struct tmt_affine *affine = start(recipe);
	uint64_t axis;
	if (!tmt_cbor_uint(tmt_cbor_get(tensor->attributes, "axis"), &axis) || axis >= tensor->rank)
		return tmt_malformed(err, "its attribute 'axis' is not one of its axes");
	uint64_t channels = share_by_channel(tensor, axis, affine);
	TMT_TRY(use_torch_codes(tensor, recipe, err));
	TMT_TRY(tmt_recipe_use(recipe, &affine->scales, tensor, "scales", NULL, channels, err));
	return tmt_recipe_use(recipe, &affine->zeros, tensor, "zeros", NULL, channels, err);
}
