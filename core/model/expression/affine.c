/* Conversions of codes with scales: zTensor's groups and MX blocks, and PyTorch's affine types. */
#include "base/cbor.h"
#include "model/expression/conversion.h"

static const struct tmt_affine unscaled = {
	.scale = 1, .span = UINT64_MAX, .wrap = UINT64_MAX, .lanes = 1
};

static int open_affine(const void *parameters, struct tmt_stream *const *inputs,
		       struct tmt_values_spec spec, struct tmt_stream **out, struct tmt_error *err)
{
	struct tmt_affine affine = *(const struct tmt_affine *)parameters;
	affine.codes.stream = inputs[0];
	affine.scales.stream = inputs[1];
	affine.zeros.stream = inputs[2];
	return tmt_affine_open(&affine, spec, out, err);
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

/* For an attribute that tmt_layout_check() has found to be a whole number. */
static uint64_t get_checked(struct tmt_span map, const char *key)
{
	uint64_t number = 0;
	tmt_cbor_uint(tmt_cbor_get(map, key), &number);
	return number;
}

static uint64_t elements_after(const struct tmt_tensor *tensor, size_t axis)
{
	return tmt_shape_product(tensor->shape + axis + 1, tensor->rank - axis - 1);
}

/* These two set which elements share a scale, and return the number of scales. */
static uint64_t share_by_channel(const struct tmt_tensor *tensor, size_t axis,
				 struct tmt_affine *affine)
{
	affine->span = elements_after(tensor, axis);
	return affine->wrap = tensor->shape[axis];
}

static uint64_t share_by_group(const struct tmt_tensor *tensor, uint64_t elements,
			       struct tmt_affine *affine)
{
	uint64_t axis = get_checked(tensor->attributes, "axis"),
		 group = get_checked(tensor->attributes, "group_size");
	uint64_t scales = tmt_part_count(tmt_tensor_part(tensor, "scales"));
	if (group == 0 && scales == tensor->shape[axis])
		return share_by_channel(tensor, axis, affine);
	/* The specification can also be read as giving each element a scale, or each whole axis. */
	if (group == 0)
		group = scales == elements ? 1 : tmt_max(tensor->shape[axis], 1);
	affine->lanes = elements_after(tensor, axis);
	affine->span = group * affine->lanes;
	return elements / group;
}

static int add_packed(struct tmt_conversion *conversion, struct tmt_numbers *numbers,
		      const char *name, uint64_t count, struct tmt_error *err)
{
	const struct tmt_tensor *tensor = conversion->tensor;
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
	return tmt_conversion_add_input(conversion, numbers, name, per_word == 1 ? NULL : type,
					count, err);
}

static bool is_wide(const struct tmt_numbers *numbers)
{
	return numbers->type && tmt_number_needs_double(numbers->type);
}

static int add_groups(struct tmt_conversion *conversion, struct tmt_affine *affine,
		      struct tmt_error *err)
{
	const struct tmt_tensor *tensor = conversion->tensor;
	uint64_t groups = share_by_group(tensor, conversion->elements, affine);
	TMT_TRY(add_packed(conversion, &affine->codes, "data", conversion->elements, err));

	struct tmt_span scaling = tmt_cbor_get(tensor->attributes, "scale_form");
	bool has_exponents = tmt_cbor_text_is(scaling, "e8m0_exponent");
	if (!has_exponents && !tmt_cbor_text_is(scaling, "f32_factors") &&
	    !tmt_cbor_text_is(scaling, "f16_factors"))
		return tmt_malformed(err, "its 'scale_form' is unknown");
	TMT_TRY(tmt_conversion_add_input(conversion, &affine->scales, "scales",
					 has_exponents ? "f8_e8m0" : NULL, groups, err));

	struct tmt_span zero_point = tmt_cbor_get(tensor->attributes, "zero_point");
	struct tmt_span form = tmt_cbor_get(zero_point, "form"),
			packing = tmt_cbor_get(zero_point, "packing");
	if (tmt_cbor_text_is(form, "none"))
		return 0;
	if (tmt_cbor_text_is(form, "implied"))
		return get_real(zero_point, "value", &affine->zero, err);
	if (tmt_cbor_text_is(form, "tensor") && tmt_cbor_text_is(packing, "same_as_data"))
		return add_packed(conversion, &affine->zeros, "zeros", groups, err);
	if (tmt_cbor_text_is(form, "tensor") && tmt_cbor_text_is(packing, "plain"))
		return tmt_conversion_add_input(conversion, &affine->zeros, "zeros", NULL, groups,
						err);
	return tmt_malformed(err, "its 'zero_point' is unknown");
}

int tmt_convert_quant_group(struct tmt_conversion *conversion, struct tmt_error *err)
{
	struct tmt_affine affine = unscaled;
	TMT_TRY(add_groups(conversion, &affine, err));
	affine.in_doubles = is_wide(&affine.scales) || is_wide(&affine.zeros) ||
			    (float)affine.zero != affine.zero;
	return tmt_conversion_finish(conversion, open_affine, &affine, sizeof(affine), err);
}

static int add_codes(struct tmt_conversion *conversion, struct tmt_affine *affine,
		     struct tmt_error *err)
{
	return tmt_conversion_add_input(conversion, &affine->codes, "data", NULL,
					conversion->elements, err);
}

int tmt_convert_mx(struct tmt_conversion *conversion, struct tmt_error *err)
{
	struct tmt_affine affine = unscaled;
	affine.span = get_checked(conversion->tensor->attributes, "block_size");
	/* OCP's INT8 is a fixed-point number with six bits of fraction. */
	if (tmt_dtype_is(tmt_tensor_part(conversion->tensor, "data")->dtype, "i8"))
		affine.scale = 0x1p-6;
	TMT_TRY(add_codes(conversion, &affine, err));
	TMT_TRY(tmt_conversion_add_input(conversion, &affine.scales, "scales", NULL,
					 conversion->elements / affine.span, err));
	return tmt_conversion_finish(conversion, open_affine, &affine, sizeof(affine), err);
}

int tmt_convert_per_tensor(struct tmt_conversion *conversion, struct tmt_error *err)
{
	struct tmt_affine affine = unscaled;
	TMT_TRY(get_real(conversion->tensor->attributes, "scale", &affine.scale, err));
	TMT_TRY(get_real(conversion->tensor->attributes, "zero_point", &affine.zero, err));
	affine.scale = (float)affine.scale; /* as PyTorch does */
	TMT_TRY(add_codes(conversion, &affine, err));
	affine.in_doubles = is_wide(&affine.codes);
	return tmt_conversion_finish(conversion, open_affine, &affine, sizeof(affine), err);
}

int tmt_convert_per_channel(struct tmt_conversion *conversion, struct tmt_error *err)
{
	const struct tmt_tensor *tensor = conversion->tensor;
	struct tmt_affine affine = unscaled;
	uint64_t axis;
	if (!tmt_cbor_uint(tmt_cbor_get(tensor->attributes, "axis"), &axis) || axis >= tensor->rank)
		return tmt_malformed(err, "its attribute 'axis' is not one of its axes");
	uint64_t channels = share_by_channel(tensor, axis, &affine);
	TMT_TRY(add_codes(conversion, &affine, err));
	affine.in_doubles = is_wide(&affine.codes);
	TMT_TRY(tmt_conversion_add_input(conversion, &affine.scales, "scales", NULL, channels,
					 err));
	TMT_TRY(tmt_conversion_add_input(conversion, &affine.zeros, "zeros", NULL, channels, err));
	return tmt_conversion_finish(conversion, open_affine, &affine, sizeof(affine), err);
}
