/* The experts of gpt-oss: blocks of 32 E2M1 codes, each with an E8M0 scale. transformers wants each
 * expert transposed; OpenAI's own layout, which has no config to say so, does not. */
#include "model/quantized/layer.h"

enum { BLOCK = 32, BLOCK_BYTES = 16 };

int tmt_describe_mxfp4(struct tmt_layer *layer, struct tmt_error *err)
{
	const struct tmt_tensor *codes = layer->codes, *scales;
	bool transposes = tmt_layer_is_named(layer, "_blocks", "");
	if (transposes && !layer->config->method.bytes)
		return tmt_layer_refuse(err, TMT_CONFIG_IS_MISSING);
	if (!transposes && !tmt_layer_is_named(layer, ".blocks", ""))
		return tmt_layer_refuse_name(layer, err);
	TMT_TRY(tmt_layer_require(layer, transposes ? "_scales" : ".scales", &scales, err));
	TMT_TRY(tmt_layer_check_type(codes, TMT_WORDS("u8"), err));
	TMT_TRY(tmt_layer_check_type(scales, TMT_WORDS("u8", "f8_e8m0"), err));
	TMT_TRY(tmt_layer_check_rank(codes, 3 + transposes, 4, err));
	size_t stack_rank = codes->rank - 3;
	const uint64_t *shape = codes->shape + stack_rank;
	if (shape[2] != BLOCK_BYTES)
		return tmt_layer_refuse(err, "its blocks do not have 16 bytes");

	struct tmt_grid nibbles = { .type = tmt_number_type_named("f4_e2m1"),
				    .bits = 4,
				    .word_bits = 32,
				    .packing = transposes ? TMT_DOWN_COLUMNS : TMT_ALONG_ROWS,
				    .is_transposed = transposes };
	struct tmt_grid block = { .width = BLOCK, .is_transposed = transposes };
	uint64_t rows = shape[0], columns = shape[1] * BLOCK;
	if (transposes) {
		TMT_SWAP(rows, columns);
		TMT_SWAP(block.height, block.width);
	}
	TMT_TRY(tmt_layer_set_shape(layer, stack_rank, rows, columns, err));
	TMT_TRY(tmt_layer_add_grid(layer, TMT_CODES, codes, nibbles, err));
	return tmt_layer_add_scales(layer, scales, block, err);
}
