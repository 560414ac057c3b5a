/* GPTQ, as AutoGPTQ and GPTQModel write it. Everything is stored transposed, and g_idx gives each
 * input's group. */
#include "model/quantized/layer.h"

/* Version 1 stores each zero point less one. Only the config tells the versions apart. */
static int read_format(const struct tmt_quantization *config, unsigned *bias, struct tmt_error *err)
{
	static const char *const keys[] = { "checkpoint_format", "format" };
	const struct tmt_span maps[] = { config->settings, config->own_settings };
	bool has_v1 = false, has_v2 = false;
	TMT_FOR_ARRAY(map, maps)
		TMT_FOR_ARRAY(key, keys) {
			struct tmt_span format = tmt_setting(*map, *key);
			if (tmt_setting_is(format, "gptq"))
				has_v1 = true;
			else if (tmt_setting_is(format, "gptq_v2"))
				has_v2 = true;
			else if (format.bytes)
				return tmt_layer_refuse_setting(*key, format, err);
		}
	if (has_v1 && has_v2)
		return tmt_layer_refuse(err, "its config names both the formats gptq and gptq_v2");
	struct tmt_span is_marlin = tmt_quantization_get(config, "is_marlin_format");
	if (tmt_setting_is_set(is_marlin))
		return tmt_layer_refuse_setting("is_marlin_format", is_marlin, err);
	*bias = !has_v2;
	return 0;
}

static bool is_bit_width(uint64_t bits)
{
	return bits == 2 || bits == 3 || bits == 4 || bits == 8;
}

/* `dynamic` overrides the bits and the group size of some layers, so their shapes must tell. */
static int derive_from_shapes(const struct tmt_layer *layer, const struct tmt_tensor *index,
			      const struct tmt_tensor *scales, uint64_t *bits, uint64_t *group_size,
			      struct tmt_error *err)
{
	if (!index || index->rank != 1 || index->shape[0] == 0 || scales->rank != 2 ||
	    scales->shape[0] == 0)
		return tmt_layer_refuse(err,
					"its config is dynamic, and it has no g_idx and scales "
					"to tell its bits and groups by");
	*bits = 32 * layer->codes->shape[0] / index->shape[0];
	*group_size = tmt_divide_up(index->shape[0], scales->shape[0]);
	return is_bit_width(*bits) ? 0 : tmt_layer_refuse(err, "it has %" PRIu64 " bits", *bits);
}

int tmt_describe_gptq(struct tmt_layer *layer, struct tmt_error *err)
{
	const struct tmt_quantization *config = layer->config;
	const struct tmt_tensor *codes = layer->codes, *scales, *zeros;
	unsigned bias = 0;
	uint64_t bits, group_size;
	bool is_named = tmt_layer_is_named(layer, "qweight", "weight");
	TMT_TRY(read_format(config, &bias, err));
	if (!is_named)
		return tmt_layer_refuse_name(layer, err);
	TMT_TRY(tmt_layer_require(layer, "scales", &scales, err));
	TMT_TRY(tmt_layer_require(layer, "qzeros", &zeros, err));
	const struct tmt_tensor *index = tmt_layer_take(layer, "g_idx");
	TMT_TRY(tmt_layer_check_type(codes, TMT_WORDS("i32"), err));
	TMT_TRY(tmt_layer_check_type(zeros, TMT_WORDS("i32"), err));
	TMT_TRY(tmt_layer_check_type(scales, TMT_WORDS(TMT_FLOAT_TYPES), err));
	TMT_TRY(tmt_layer_check_rank(codes, 2, 2, err));

	struct tmt_span stated = tmt_quantization_get(config, "bits");
	if (!tmt_setting_uint(stated, &bits) || !is_bit_width(bits))
		return tmt_layer_refuse_setting("bits", stated, err);
	TMT_TRY(tmt_layer_length("group_size", tmt_quantization_get(config, "group_size"),
				 &group_size, err));
	if (tmt_setting_is_set(tmt_quantization_get(config, "dynamic")))
		TMT_TRY(derive_from_shapes(layer, index, scales, &bits, &group_size, err));
	if (!index && group_size != TMT_WHOLE &&
	    tmt_setting_is_set(tmt_quantization_get(config, "desc_act")))
		return tmt_layer_require(layer, "g_idx", &index, err);

	uint64_t inputs = index && index->rank == 1 ? index->shape[0] : 32 * codes->shape[0] / bits;
	struct tmt_grid grid = { .bits = (unsigned)bits, .is_transposed = true };
	layer->may_be_conv1d = true;
	TMT_TRY(tmt_layer_set_shape(layer, 0, codes->shape[1], inputs, err));
	TMT_TRY(tmt_layer_add_grid(layer, TMT_CODES, codes, grid, err));
	TMT_TRY(tmt_layer_add_scales(
		layer, scales, (struct tmt_grid){ .width = group_size, .is_transposed = true },
		err));
	grid.width = group_size;
	grid.packing = TMT_DOWN_COLUMNS;
	grid.bias = bias;
	TMT_TRY(tmt_layer_add_grid(layer, TMT_ZEROS, zeros, grid, err));
	return index ? tmt_layer_add_list(layer, TMT_GROUP_INDEX, index, err) : 0;
}
