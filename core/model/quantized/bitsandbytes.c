/* bitsandbytes, whose tensors describe themselves. NF4 and FP4 are codes into a stored table, in
 * blocks that run across rows; their scales may be quantized in the same way. LLM.int8 has a scale
 * for each row. */
#include "base/json.h"
#include "model/quantized/layer.h"

#include <math.h>

static int describe_8_bits(struct tmt_layer *layer, struct tmt_error *err)
{
	const struct tmt_tensor *codes = layer->codes, *scales;
	TMT_TRY(tmt_layer_require(layer, "SCB", &scales, err));
	const struct tmt_tensor *format = tmt_layer_take(layer, "weight_format");
	if (format) {
		TMT_BUFFER(bytes);
		TMT_TRY(tmt_layer_check_type(format, TMT_WORDS("u8", "i32", "i64"), err));
		TMT_TRY(tmt_layer_read(layer, format, &bytes, err));
		if (!tmt_all_zero(bytes.bytes, bytes.len))
			return tmt_layer_refuse(err, "its weight_format is not row-major");
	}
	TMT_TRY(tmt_layer_check_type(codes, TMT_WORDS("i8"), err));
	TMT_TRY(tmt_layer_check_type(scales, TMT_WORDS(TMT_FLOAT_TYPES), err));
	TMT_TRY(tmt_layer_check_rank(codes, 2, 2, err));
	TMT_TRY(tmt_layer_set_shape(layer, 0, codes->shape[0], codes->shape[1], err));
	TMT_TRY(tmt_layer_add_grid(layer, TMT_CODES, codes, (struct tmt_grid){ 0 }, err));
	layer->how.factor = (float)(1.0 / 127);
	return tmt_layer_add_scales(layer, scales, (struct tmt_grid){ .width = TMT_WHOLE }, err);
}

/* Adds the CBOR of the JSON that one of its tensors holds. */
static int read_state(struct tmt_layer *layer, struct tmt_buffer *out, struct tmt_error *err)
{
	TMT_BUFFER(text);
	const struct tmt_tensor *state = tmt_layer_take(layer, ".quant_state.bitsandbytes__fp4");
	if (!state)
		TMT_TRY(tmt_layer_require(layer, ".quant_state.bitsandbytes__nf4", &state, err));
	TMT_TRY(tmt_layer_check_type(state, TMT_WORDS("u8"), err));
	TMT_TRY(tmt_layer_read(layer, state, &text, err));
	int rc = tmt_json_parse_python(tmt_buffer_span(&text), out, err);
	return rc < 0 ? tmt_fail_in(err, rc == -ENOMEM ? rc : -ENOTSUP,
				    "its quant_state cannot be read") :
			0;
}

static int read_shape(struct tmt_layer *layer, struct tmt_span state, struct tmt_error *err)
{
	struct tmt_span list = tmt_setting(state, "shape");
	uint64_t shape[TMT_LAYER_RANK];
	size_t rank = 0;
	bool is_read = tmt_cbor_kind(list) == TMT_CBOR_ARRAY;
	TMT_FOR_CBOR_ITEMS(size, list)
		is_read = is_read && rank < TMT_LAYER_RANK && tmt_cbor_uint(size, &shape[rank++]);
	return is_read && rank > 0 ? tmt_layer_set_flat(layer, shape, rank, err) :
				     tmt_layer_refuse_setting("shape", list, err);
}

static int add_codes(struct tmt_layer *layer, const struct tmt_tensor *codes, unsigned bits,
		     const char *table_ending, struct tmt_error *err)
{
	const struct tmt_tensor *table;
	struct tmt_grid grid = { .bits = bits,
				 .word_bits = 8,
				 .packing = bits == 4 ? TMT_HIGH_NIBBLE_FIRST : TMT_ALONG_ROWS };
	TMT_TRY(tmt_layer_add_grid(layer, TMT_CODES, codes, grid, err));
	TMT_TRY(tmt_layer_require(layer, table_ending, &table, err));
	return tmt_layer_add_list(layer, TMT_CODE_TABLE, table, err);
}

static int add_scales(struct tmt_layer *layer, const struct tmt_tensor *scales,
		      struct tmt_span state, const char *key, struct tmt_error *err)
{
	TMT_TRY(tmt_layer_check_type(scales, TMT_WORDS(TMT_FLOAT_TYPES), err));
	struct tmt_grid grid = { .word_bits = scales->parts->dtype->bits };
	TMT_TRY(tmt_layer_length(key, tmt_setting(state, key), &grid.width, err));
	return tmt_layer_add_scales(layer, scales, grid, err);
}

/* Replaces scales that are themselves quantized by their values. */
static int dequantize_scales(struct tmt_layer *layer, struct tmt_span state,
			     const struct tmt_tensor **scales, struct tmt_error *err)
{
	const struct tmt_tensor *outer_scales;
	struct tmt_span offset = tmt_setting(state, "nested_offset");
	enum tmt_cbor_kind kind = tmt_cbor_kind(offset);
	if ((kind != TMT_CBOR_FLOAT && kind != TMT_CBOR_UINT) || !isfinite(tmt_cbor_number(offset)))
		return tmt_layer_refuse_setting("nested_offset", offset, err);
	TMT_TRY(tmt_layer_check_type(*scales, TMT_WORDS("u8"), err));
	TMT_TRY(tmt_layer_check_rank(*scales, 1, 1, err));
	TMT_TRY(tmt_layer_set_flat(layer, (*scales)->shape, 1, err));
	TMT_TRY(add_codes(layer, *scales, 8, ".nested_quant_map", err));
	TMT_TRY(tmt_layer_require(layer, ".nested_absmax", &outer_scales, err));
	TMT_TRY(add_scales(layer, outer_scales, state, "nested_blocksize", err));
	layer->how.addend = (float)tmt_cbor_number(offset);
	struct tmt_tensor *values =
		tmt_arena_alloc(&layer->input->model->arena, 1, sizeof(*values));
	TMT_TRY(values ? tmt_layer_build(layer, tmt_dtype_of("f32"), values, err) :
			 tmt_fail_memory(err));
	values->key = (*scales)->key;
	layer->how.addend = 0;
	*scales = values;
	return 0;
}

static int describe_4_bits(struct tmt_layer *layer, struct tmt_error *err)
{
	TMT_BUFFER(parsed);
	const struct tmt_tensor *scales;
	TMT_TRY(read_state(layer, &parsed, err));
	struct tmt_span state = tmt_buffer_span(&parsed);
	TMT_TRY(tmt_layer_require(layer, ".absmax", &scales, err));
	if (tmt_setting(state, "nested_blocksize").bytes)
		TMT_TRY(dequantize_scales(layer, state, &scales, err));
	/* For sharded training, the bytes may be labelled as floats. */
	TMT_TRY(tmt_layer_check_type(layer->codes, TMT_WORDS("u8", "i8", TMT_FLOAT_TYPES), err));
	TMT_TRY(read_shape(layer, state, err));
	TMT_TRY(add_codes(layer, layer->codes, 4, ".quant_map", err));
	return add_scales(layer, scales, state, "blocksize", err);
}

int tmt_describe_bitsandbytes(struct tmt_layer *layer, struct tmt_error *err)
{
	layer->may_be_conv1d = true;
	struct tmt_layer probe = *layer;
	tmt_layer_is_named(&probe, "", "");
	bool has_8_bits = !tmt_layer_take(&probe, ".absmax") &&
			  tmt_layer_check_type(layer->codes, TMT_WORDS("i8"), err) == 0;
	if (has_8_bits && tmt_layer_is_named(layer, "weight", "weight"))
		return describe_8_bits(layer, err);
	tmt_layer_is_named(layer, "", "");
	return describe_4_bits(layer, err);
}
