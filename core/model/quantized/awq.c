/* AutoAWQ's GEMM layout. Everything is stored transposed, with eight outputs to a word. */
#include "model/quantized/layer.h"

/* quant_config.json has older names. */
static struct tmt_span get_either(const struct tmt_quantization *config, const char *key,
				  const char *old_key)
{
	struct tmt_span value = tmt_quantization_get(config, key);
	return value.bytes ? value : tmt_quantization_get(config, old_key);
}

static int check_config(const struct tmt_quantization *config, struct tmt_error *err)
{
	static const char *const layout_keys[] = { "version", "format" };
	TMT_FOR_ARRAY(key, layout_keys) {
		struct tmt_span layout = tmt_quantization_get(config, *key);
		if (layout.bytes && !tmt_setting_is(layout, "gemm"))
			return tmt_layer_refuse_setting(*key, layout, err);
	}
	struct tmt_span backend = tmt_quantization_get(config, "backend"),
			zero_point = tmt_quantization_get(config, "zero_point"),
			stated = get_either(config, "bits", "w_bit");
	uint64_t bits;
	if (tmt_setting_is(backend, "llm-awq"))
		return tmt_layer_refuse_setting("backend", backend, err);
	if (zero_point.bytes && !tmt_setting_is_set(zero_point))
		return tmt_layer_refuse_setting("zero_point", zero_point, err);
	if (!tmt_setting_uint(stated, &bits) || bits != 4)
		return tmt_layer_refuse_setting("bits", stated, err);
	return 0;
}

int tmt_describe_awq(struct tmt_layer *layer, struct tmt_error *err)
{
	const struct tmt_tensor *codes = layer->codes, *scales, *zeros;
	if (!tmt_layer_is_named(layer, "qweight", "weight"))
		return tmt_layer_refuse_name(layer, err);
	TMT_TRY(check_config(layer->config, err));
	struct tmt_grid group = { .is_transposed = true };
	TMT_TRY(tmt_layer_length("group_size",
				 get_either(layer->config, "group_size", "q_group_size"),
				 &group.width, err));
	TMT_TRY(tmt_layer_require(layer, "scales", &scales, err));
	TMT_TRY(tmt_layer_require(layer, "qzeros", &zeros, err));
	TMT_TRY(tmt_layer_check_type(codes, TMT_WORDS("i32"), err));
	TMT_TRY(tmt_layer_check_type(zeros, TMT_WORDS("i32"), err));
	TMT_TRY(tmt_layer_check_type(scales, TMT_WORDS(TMT_FLOAT_TYPES), err));
	TMT_TRY(tmt_layer_check_rank(codes, 2, 2, err));

	struct tmt_grid nibbles = { .bits = 4,
				    .packing = TMT_EVEN_ROWS_FIRST,
				    .is_transposed = true };
	TMT_TRY(tmt_layer_set_shape(layer, 0, 8 * codes->shape[1], codes->shape[0], err));
	TMT_TRY(tmt_layer_add_grid(layer, TMT_CODES, codes, nibbles, err));
	TMT_TRY(tmt_layer_add_scales(layer, scales, group, err));
	nibbles.width = group.width;
	return tmt_layer_add_grid(layer, TMT_ZEROS, zeros, nibbles, err);
}
