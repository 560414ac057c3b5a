/* NVIDIA's ModelOpt: NVFP4, which is E2M1 with an FP8 scale for each 16 and one f32 that multiplies
 * those; and FP8. Under MIXED_PRECISION, a layer's types tell which it is. */
#include "model/quantized/layer.h"

enum { NVFP4_BLOCK = 16, MX_BLOCK = 32 };

static int describe_nvfp4(struct tmt_layer *layer, const struct tmt_tensor *scales,
			  struct tmt_error *err)
{
	const struct tmt_tensor *global_scale;
	struct tmt_grid block = { .width = NVFP4_BLOCK };
	struct tmt_span size = tmt_quantization_get(layer->config, "group_size");
	if (size.bytes)
		TMT_TRY(tmt_layer_length("group_size", size, &block.width, err));
	TMT_TRY(tmt_layer_check_type(scales, TMT_WORDS("f8_e4m3fn"), err));
	TMT_TRY(tmt_layer_add_float_codes(layer, true, err));
	TMT_TRY(tmt_layer_add_scales(layer, scales, block, err));
	TMT_TRY(tmt_layer_require(layer, "weight_scale_2", &global_scale, err));
	return tmt_layer_add_list(layer, TMT_GLOBAL_SCALE, global_scale, err);
}

int tmt_describe_modelopt(struct tmt_layer *layer, struct tmt_error *err)
{
	const struct tmt_tensor *scales;
	if (!tmt_layer_is_named(layer, "weight", "weight"))
		return tmt_layer_refuse_name(layer, err);
	struct tmt_span algorithm = tmt_quantization_get(layer->config, "quant_algo");
	bool is_mixed = tmt_setting_is(algorithm, "MIXED_PRECISION");
	bool is_fp4 = is_mixed ? tmt_layer_check_type(layer->codes, TMT_WORDS("u8"), err) == 0 :
				 tmt_setting_is(algorithm, "NVFP4") ||
					 tmt_setting_is(algorithm, "W4A16_NVFP4");
	struct tmt_grid block = { .height = 1, .width = TMT_WHOLE };
	if (tmt_setting_is(algorithm, "MXFP8"))
		block.width = MX_BLOCK;
	else if (is_mixed || tmt_setting_is(algorithm, "FP8"))
		block.height = TMT_WHOLE;
	else if (!is_fp4 && !tmt_setting_is(algorithm, "FP8_PER_CHANNEL_PER_TOKEN"))
		return tmt_layer_refuse_setting("quant_algo", algorithm, err);
	TMT_TRY(tmt_layer_require(layer, "weight_scale", &scales, err));
	if (is_fp4)
		return describe_nvfp4(layer, scales, err);
	TMT_TRY(tmt_layer_add_float_codes(layer, false, err));
	return tmt_layer_add_scales(layer, scales, block, err);
}
