/* compressed-tensors, which llm-compressor writes. Its config has groups of layers, each with a
 * format and a strategy, which says what shares a scale. */
#include "model/quantized/layer.h"
#include "model/quantized/targets.h"

/* One of config_groups. */
struct group {
	struct tmt_span weights, format;
	uint64_t bits;
	bool is_float, is_symmetric;
	struct tmt_grid block;
};

static int read_strategy(struct group *group, struct tmt_error *err)
{
	struct tmt_span strategy = tmt_setting(group->weights, "strategy"),
			size = tmt_setting(group->weights, "group_size");
	group->block = (struct tmt_grid){ .height = 1, .width = TMT_WHOLE };
	if (tmt_setting_is(strategy, "tensor") || (!strategy.bytes && !size.bytes))
		group->block.height = TMT_WHOLE;
	else if (tmt_setting_is(strategy, "block"))
		return tmt_layer_block("block_structure",
				       tmt_setting(group->weights, "block_structure"),
				       &group->block, err);
	else if (!strategy.bytes || tmt_setting_is(strategy, "group") ||
		 tmt_setting_is(strategy, "tensor_group"))
		return tmt_layer_length("group_size", size, &group->block.width, err);
	else if (!tmt_setting_is(strategy, "channel"))
		return tmt_layer_refuse_setting("strategy", strategy, err);
	return 0;
}

/* The defaults are the library's. */
static int read_group(const struct tmt_layer *layer, struct tmt_span map, struct group *out,
		      struct tmt_error *err)
{
	struct tmt_span weights = tmt_setting(map, "weights"), type = tmt_setting(weights, "type"),
			bits = tmt_setting(weights, "num_bits"),
			symmetric = tmt_setting(weights, "symmetric");
	*out = (struct group){ weights, tmt_setting(map, "format"), 8,
			       tmt_setting_is(type, "float"),
			       .is_symmetric = !symmetric.bytes || tmt_setting_is_set(symmetric) };
	if (!out->format.bytes)
		out->format = tmt_quantization_get(layer->config, "format");
	if (type.bytes && !out->is_float && !tmt_setting_is(type, "int"))
		return tmt_layer_refuse_setting("type", type, err);
	if (bits.bytes && (!tmt_setting_uint(bits, &out->bits) || out->bits < 1 || out->bits > 8))
		return tmt_layer_refuse_setting("num_bits", bits, err);
	return read_strategy(out, err);
}

static int read_shape(struct tmt_layer *layer, struct tmt_error *err)
{
	const struct tmt_tensor *tensor, *codes = layer->codes;
	TMT_BUFFER(bytes);
	TMT_TRY(tmt_layer_require(layer, "weight_shape", &tensor, err));
	TMT_TRY(tmt_layer_check_type(tensor, TMT_WORDS("i64", "i32"), err));
	TMT_TRY(tmt_layer_read(layer, tensor, &bytes, err));
	size_t width = tensor->parts->dtype->bits / 8;
	if (bytes.len != codes->rank * width)
		return tmt_layer_refuse(err, "its weight_shape does not have %zu dimensions",
					codes->rank);
	uint64_t shape[TMT_LAYER_RANK] = { 0 };
	for (size_t axis = 0; axis < codes->rank; axis++) {
		const char *at = bytes.bytes + axis * width;
		shape[axis] = width == 8 ? tmt_load_le64(at) : tmt_load_le32(at);
		if (axis + 1 < codes->rank && shape[axis] != codes->shape[axis])
			return tmt_layer_refuse(err, "its weight_shape does not fit its codes");
	}
	return tmt_layer_set_shape(layer, codes->rank - 2, shape[codes->rank - 2],
				   shape[codes->rank - 1], err);
}

/* Release 0.10 let no field straddle two words, and 0.21 does. Only a very short row has the same
 * length both ways. */
static int choose_padding(const struct tmt_layer *layer, struct tmt_grid *fields,
			  struct tmt_error *err)
{
	uint64_t columns = layer->how.columns, words = layer->codes->shape[layer->codes->rank - 1];
	if (32 % fields->bits == 0 || words != tmt_divide_up(columns, 32 / fields->bits))
		return 0;
	fields->pads_words = true;
	if (words != tmt_divide_up(columns * fields->bits, 32))
		return 0;
	struct tmt_span version = TMT_NO_SPAN;
	tmt_cbor_text(tmt_quantization_get(layer->config, "version"), &version);
	fields->pads_words = tmt_span_compare_natural(version, TMT_SPAN("0.21")) < 0;
	if (version.len > 0 &&
	    (!fields->pads_words || tmt_span_compare_natural(version, TMT_SPAN("0.11")) < 0))
		return 0;
	return tmt_layer_refuse(err, "its rows are too short to tell how %u bits are packed",
				fields->bits);
}

static int add_packed_integers(struct tmt_layer *layer, const struct group *group,
			       struct tmt_error *err)
{
	struct tmt_grid fields = { .bits = (unsigned)group->bits,
				   .offset = 1U << (group->bits - 1) };
	TMT_TRY(tmt_layer_check_type(layer->codes, TMT_WORDS("i32"), err));
	TMT_TRY(tmt_layer_check_rank(layer->codes, 2, TMT_LAYER_RANK, err));
	TMT_TRY(read_shape(layer, err));
	TMT_TRY(choose_padding(layer, &fields, err));
	return tmt_layer_add_grid(layer, TMT_CODES, layer->codes, fields, err);
}

static int add_integers(struct tmt_layer *layer, struct tmt_error *err)
{
	const struct tmt_tensor *codes = layer->codes;
	TMT_TRY(tmt_layer_check_type(codes, TMT_WORDS("i8"), err));
	TMT_TRY(tmt_layer_check_rank(codes, 2, TMT_LAYER_RANK, err));
	TMT_TRY(tmt_layer_set_shape(layer, codes->rank - 2, codes->shape[codes->rank - 2],
				    codes->shape[codes->rank - 1], err));
	return tmt_layer_add_grid(layer, TMT_CODES, codes, (struct tmt_grid){ 0 }, err);
}

static int add_codes(struct tmt_layer *layer, const struct group *group, struct tmt_error *err)
{
	static const char *const formats[] = {
		"float-quantized", "int-quantized",	   "naive-quantized",
		"pack-quantized",  "nvfp4-pack-quantized", "mxfp4-pack-quantized",
		"mxfp8-quantized", "mixed-precision",
	};
	bool is_known = false, is_packed = tmt_span_ends(layer->codes->key, "_packed");
	TMT_FOR_ARRAY(format, formats)
		is_known |= tmt_setting_is(group->format, *format);
	if (!is_known)
		return tmt_layer_refuse_setting("format", group->format, err);
	if (!group->is_float)
		return is_packed ? add_packed_integers(layer, group, err) :
				   add_integers(layer, err);
	if (group->bits != (is_packed ? 4 : 8))
		return tmt_layer_refuse_setting("num_bits", tmt_setting(group->weights, "num_bits"),
						err);
	return tmt_layer_add_float_codes(layer, is_packed, err);
}

/* Early releases stored zero points unpacked, and for symmetric layers too. */
static int add_zeros(struct tmt_layer *layer, const struct group *group, struct tmt_error *err)
{
	const struct tmt_tensor *zeros = tmt_layer_take(layer, "weight_zero_point");
	if (!zeros)
		return group->is_symmetric ?
			       0 :
			       tmt_layer_require(layer, "weight_zero_point", &zeros, err);
	struct tmt_grid grid = group->block;
	TMT_TRY(tmt_layer_check_type(zeros, TMT_WORDS("i8", "i32", TMT_FP8_TYPES, TMT_FLOAT_TYPES),
				     err));
	if (tmt_dtype_is(zeros->parts->dtype, "i32") && !layer->how.grids[TMT_CODES].type &&
	    grid.height == 1) {
		grid = layer->how.grids[TMT_CODES];
		grid.width = group->block.width;
		grid.packing = TMT_DOWN_COLUMNS;
		grid.word_bits = 0;
	}
	return tmt_layer_add_grid(layer, TMT_ZEROS, zeros, grid, err);
}

static int add_group_index(struct tmt_layer *layer, const struct group *group,
			   struct tmt_error *err)
{
	struct tmt_span order = tmt_setting(group->weights, "actorder");
	const struct tmt_tensor *index = tmt_layer_take(layer, "weight_g_idx");
	bool is_needed = tmt_setting_is_set(order) && !tmt_setting_is(order, "weight") &&
			 !tmt_setting_is(order, "static") && group->block.width != TMT_WHOLE;
	if (!index)
		return is_needed ? tmt_layer_require(layer, "weight_g_idx", &index, err) : 0;
	layer->how.may_lack_groups = true;
	return tmt_layer_add_list(layer, TMT_GROUP_INDEX, index, err);
}

static int add_codes_and_scales(struct tmt_layer *layer, struct tmt_span map, struct group *group,
				struct tmt_error *err)
{
	const struct tmt_tensor *scales;
	TMT_TRY(read_group(layer, map, group, err));
	TMT_TRY(add_codes(layer, group, err));
	TMT_TRY(tmt_layer_require(layer, "weight_scale", &scales, err));
	/* Only in the MX formats is a byte an exponent. */
	if (!group->is_float || group->block.width != 32)
		TMT_TRY(tmt_layer_check_type(scales, TMT_WORDS(TMT_FLOAT_TYPES, "f8_e4m3fn"), err));
	return tmt_layer_add_scales(layer, scales, group->block, err);
}

static int describe_by_group(struct tmt_layer *layer, struct tmt_span map, struct tmt_error *err)
{
	struct group group;
	const struct tmt_tensor *scales;
	TMT_TRY(add_codes_and_scales(layer, map, &group, err));
	TMT_TRY(add_zeros(layer, &group, err));
	TMT_TRY(add_group_index(layer, &group, err));
	if (!tmt_setting_is(tmt_setting(group.weights, "strategy"), "tensor_group"))
		return 0;
	layer->how.divides_by_global_scale = true;
	TMT_TRY(tmt_layer_require(layer, "weight_global_scale", &scales, err));
	return tmt_layer_add_list(layer, TMT_GLOBAL_SCALE, scales, err);
}

static bool have_same_values(const struct tmt_layer *a, const struct tmt_layer *b)
{
	const struct tmt_grid *left = a->how.grids, *right = b->how.grids;
	return left[TMT_CODES].bits == right[TMT_CODES].bits &&
	       (left[TMT_SCALES].height == right[TMT_SCALES].height ||
		left[TMT_SCALES].rows == 1) &&
	       (left[TMT_SCALES].width == right[TMT_SCALES].width ||
		left[TMT_SCALES].columns == 1) &&
	       memcmp((const void *)a->inputs, (const void *)b->inputs, sizeof(a->inputs)) == 0;
}

static int check_whole_config(const struct tmt_quantization *config, struct tmt_error *err)
{
	struct tmt_span sparsity =
		tmt_setting(tmt_quantization_get(config, "sparsity_config"), "format");
	if (sparsity.bytes && !tmt_setting_is(sparsity, "dense"))
		return tmt_layer_refuse_setting("sparsity format", sparsity, err);
	if (tmt_setting_is_set(tmt_quantization_get(config, "transform_config")))
		return tmt_layer_refuse(err, "its config has a transform_config, so its weights "
					     "are rotated");
	return 0;
}

/* Adds the groups that a layer may belong to. A checkpoint has no classes, and its names need not
 * be those that the targets were written for, so the targets count only where shapes cannot tell.
 */
static int add_groups(struct tmt_buffer *out, const struct tmt_layer *layer, struct tmt_error *err)
{
	TMT_BUFFER(all);
	TMT_FOR_CBOR_PAIRS(name, map, tmt_quantization_get(layer->config, "config_groups"))
		if (tmt_setting(map, "weights").bytes)
			tmt_buffer_add(&all, &map, sizeof(map));
	TMT_TRY(tmt_buffer_check(&all, err));
	TMT_FOR_ITEMS(struct tmt_span, map, &all) {
		struct tmt_layer tried = *layer;
		struct group group;
		int rc = all.len == sizeof(*map) ? 0 :
						   add_codes_and_scales(&tried, *map, &group, err);
		if (rc == 0)
			tmt_buffer_add(out, map, sizeof(*map));
		TMT_TRY(rc == -ENOTSUP ? 0 : rc);
	}
	if (out->len == 0)
		tmt_buffer_add_span(out, tmt_buffer_span(&all));
	TMT_TRY(tmt_buffer_check(out, err));
	struct tmt_span module =
		tmt_span_after(layer->stem, tmt_min(layer->config->folder.len, layer->stem.len));
	module.len -= tmt_span_ends(module, ".");
	return out->len > sizeof(struct tmt_span) ? tmt_targets_narrow(out, module, err) : 0;
}

int tmt_describe_compressed_tensors(struct tmt_layer *layer, struct tmt_error *err)
{
	bool is_named = tmt_layer_is_named(layer, "weight_packed", "weight") ||
			tmt_layer_is_named(layer, "weight", "weight");
	TMT_TRY(check_whole_config(layer->config, err));
	if (!is_named)
		return tmt_layer_refuse_name(layer, err);
	TMT_BUFFER(groups);
	TMT_TRY(add_groups(&groups, layer, err));
	const struct tmt_layer blank = *layer;
	bool is_described = false;
	int rc = tmt_layer_refuse(err, "its config has no group with quantized weights");
	TMT_FOR_ITEMS(struct tmt_span, group, &groups) {
		struct tmt_layer tried = blank;
		if ((rc = describe_by_group(&tried, *group, err)) == -ENOTSUP)
			continue;
		TMT_TRY(rc);
		if (is_described && !have_same_values(layer, &tried))
			return tmt_layer_refuse(err, "it fits several of its config's groups, "
						     "which give it different values");
		*layer = tried;
		is_described = true;
	}
	return is_described ? 0 : rc;
}
