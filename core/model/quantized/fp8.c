/* FP8 as DeepSeek, transformers, vLLM, Mistral and FBGEMM write it: 8-bit floats with a scale for
 * each block, each row or the whole matrix. The scale multiplies, even if its name ends in _inv. */
#include "model/quantized/layer.h"

/* The block of an MX format. */
static const struct tmt_grid mx_block = { .width = 32 };

static int take_scales(struct tmt_layer *layer, const char *usual, const struct tmt_tensor **out,
		       struct tmt_error *err)
{
	const char *const *endings = TMT_WORDS("weight_scale_inv", "weight_scale", "qscale_weight",
					       "scale_weight", "scale");
	const char *const *of_experts = TMT_WORDS("_scale_inv", "_scale");
	/* Stacked experts are parameters of any name. */
	if (!tmt_layer_is_named(layer, "weight", "weight") && tmt_layer_is_named(layer, "", "")) {
		endings = of_experts;
		usual = of_experts[0];
	}
	for (; *endings; endings++)
		if ((*out = tmt_layer_take(layer, *endings)))
			return 0;
	return tmt_layer_require(layer, usual, out, err);
}

/* Without a block size in the config, only these two can be told from the scale's shape. */
static int add_row_or_matrix_scales(struct tmt_layer *layer, const struct tmt_tensor *scales,
				    struct tmt_error *err)
{
	struct tmt_grid whole = { .height = TMT_WHOLE, .width = TMT_WHOLE };
	if (tmt_layer_add_scales(layer, scales, whole, err) == 0)
		return 0;
	return tmt_layer_add_scales(layer, scales, (struct tmt_grid){ .width = TMT_WHOLE }, err);
}

int tmt_describe_fp8(struct tmt_layer *layer, struct tmt_error *err)
{
	const struct tmt_tensor *scales;
	struct tmt_span block = tmt_quantization_get(layer->config, "weight_block_size");
	TMT_TRY(take_scales(layer, block.bytes ? "weight_scale_inv" : "weight_scale", &scales,
			    err));
	/* Experts may be MXFP4, whatever the other layers' blocks are. */
	bool is_fp4 = tmt_layer_check_type(layer->codes, TMT_WORDS("i8", "f4_e2m1"), err) == 0;
	TMT_TRY(tmt_layer_add_float_codes(layer, is_fp4, err));
	struct tmt_grid grid = mx_block;
	if (is_fp4 || (!block.bytes && tmt_span_is(layer->config->method, "mxfp8")))
		return tmt_layer_add_scales(layer, scales, grid, err);
	if (!block.bytes) {
		int rc = add_row_or_matrix_scales(layer, scales, err);
		return rc < 0 ? tmt_fail_in(err, rc, "its config has no weight_block_size") : 0;
	}
	TMT_TRY(tmt_layer_block("weight_block_size", block, &grid, err));
	return tmt_layer_add_scales(layer, scales, grid, err);
}

int tmt_describe_fbgemm(struct tmt_layer *layer, struct tmt_error *err)
{
	const struct tmt_tensor *scales;
	TMT_TRY(take_scales(layer, "weight_scale", &scales, err));
	/* The scales of its stacked experts are reshaped in a way of their own. */
	TMT_TRY(tmt_layer_check_rank(layer->codes, 2, 2, err));
	TMT_TRY(tmt_layer_add_float_codes(layer, false, err));
	return add_row_or_matrix_scales(layer, scales, err);
}
