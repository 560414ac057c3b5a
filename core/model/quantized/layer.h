/* A quantized layer, as a scheme describes it: which tensors it has, and how they give its weight.
 *
 * A layer's keys are one stem with different endings. All calls here fail with -ENOTSUP and a
 * clause about the layer, such as "it has no 'scales'", for what they cannot judge. */
#pragma once

#include "model/expression/scaled.h"
#include "model/quantized/config.h"

/* A tensor of the model, in a buffer that is sorted by key. */
struct tmt_layer_member {
	struct tmt_span key;
	struct tmt_tensor *tensor;
	const struct tmt_quantization *config;
	bool is_dropped;
};

enum { TMT_LAYER_RANK = 8, TMT_LAYER_MEMBERS = 12 };

/* Owns nothing, so a copy of it can be tried and forgotten. */
struct tmt_layer {
	const struct tmt_transform_input *input;
	const struct tmt_buffer *members;
	const struct tmt_quantization *config;
	const struct tmt_tensor *codes;

	struct tmt_span stem;
	const char *dense_ending; /* of the weight's key; NULL until the stem is known */
	struct tmt_layer_member *taken[TMT_LAYER_MEMBERS];
	size_t taken_count;

	uint64_t shape[TMT_LAYER_RANK];
	size_t rank, stack_rank; /* the first `stack_rank` dimensions count matrices */
	struct tmt_scaled how;
	const struct tmt_tensor *inputs[TMT_SCALED_INPUTS];
	bool may_be_conv1d; /* the library made a Linear of each Conv1D, which transposed it */
};

/* A scheme: describes the layer that `codes` belongs to. */
typedef int tmt_layer_describer(struct tmt_layer *layer, struct tmt_error *err);
tmt_layer_describer tmt_describe_fp8, tmt_describe_fbgemm, tmt_describe_compressed_tensors,
	tmt_describe_mxfp4, tmt_describe_bitsandbytes, tmt_describe_gptq, tmt_describe_awq,
	tmt_describe_modelopt;

#define tmt_layer_refuse(err, ...) tmt_fail((err), ENOTSUP, __VA_ARGS__)

#define TMT_CONFIG_IS_MISSING                                                                      \
	"its config is missing: no config.json with a quantization_config is among the model's "   \
	"files or beside it"

/* Refuses because the config's `key` has this value, which may be absent. */
int tmt_layer_refuse_setting(const char *key, struct tmt_span value, struct tmt_error *err);

/* Refuses because the codes have a name that the scheme does not know. */
int tmt_layer_refuse_name(const struct tmt_layer *layer, struct tmt_error *err);

/* Reads a setting that is the length of a block. -1 gives TMT_WHOLE. */
int tmt_layer_length(const char *key, struct tmt_span value, uint64_t *out, struct tmt_error *err);

/* Reads a setting that is the height and width of a block. */
int tmt_layer_block(const char *key, struct tmt_span value, struct tmt_grid *out,
		    struct tmt_error *err);

/* If the codes' key has this ending, sets the stem and the weight's ending. */
bool tmt_layer_is_named(struct tmt_layer *layer, const char *ending, const char *dense_ending);

/* The tensor with this ending, which then counts as one of the layer's; or NULL. */
const struct tmt_tensor *tmt_layer_take(struct tmt_layer *layer, const char *ending);
int tmt_layer_require(struct tmt_layer *layer, const char *ending, const struct tmt_tensor **out,
		      struct tmt_error *err);

/* Refuses a tensor that is not dense, or has none of these types. */
int tmt_layer_check_type(const struct tmt_tensor *tensor, const char *const *types,
			 struct tmt_error *err);
#define TMT_FP8_TYPES "f8_e4m3fn", "f8_e5m2", "f8_e4m3fnuz", "f8_e5m2fnuz"
#define TMT_FLOAT_TYPES "f32", "f16", "bf16", "f64"

/* Refuses a tensor whose rank is out of this range. */
int tmt_layer_check_rank(const struct tmt_tensor *tensor, size_t least, size_t most,
			 struct tmt_error *err);

/* Adds the bytes of a small tensor that describes the layer. */
int tmt_layer_read(const struct tmt_layer *layer, const struct tmt_tensor *tensor,
		   struct tmt_buffer *out, struct tmt_error *err);

/* Makes the weight a stack of matrices, with the first `stack_rank` dimensions of the codes. */
int tmt_layer_set_shape(struct tmt_layer *layer, size_t stack_rank, uint64_t rows, uint64_t columns,
			struct tmt_error *err);

/* Makes it one row of all its elements, which are served in this shape. */
int tmt_layer_set_flat(struct tmt_layer *layer, const uint64_t *shape, size_t rank,
		       struct tmt_error *err);

/* Makes a tensor the grid of that role, if it has the shape that the grid implies. Of the grid, a
 * height or width of 0 stands for 1, and the words are the tensor's elements unless it has
 * `word_bits`, in which case only the size is checked. Without `bits` it has the tensor's type. */
int tmt_layer_add_grid(struct tmt_layer *layer, enum tmt_scaled_role role,
		       const struct tmt_tensor *tensor, struct tmt_grid grid,
		       struct tmt_error *err);

/* The same for scales, which may be floats or bytes that stand for E8M0. */
int tmt_layer_add_scales(struct tmt_layer *layer, const struct tmt_tensor *tensor,
			 struct tmt_grid grid, struct tmt_error *err);

/* The same for the codes, if they are 8-bit floats or, with `is_fp4`, two of E2M1 to a byte. Sets
 * the shape. */
int tmt_layer_add_float_codes(struct tmt_layer *layer, bool is_fp4, struct tmt_error *err);

/* Makes a tensor one of the other inputs, once the codes are added. */
int tmt_layer_add_list(struct tmt_layer *layer, enum tmt_scaled_role role,
		       const struct tmt_tensor *tensor, struct tmt_error *err);

/* The weight's key, in the model's arena. */
int tmt_layer_dense_key(const struct tmt_layer *layer, struct tmt_span *out, struct tmt_error *err);

/* The weight as a dense tensor, out of the model's arena. */
int tmt_layer_build(const struct tmt_layer *layer, const struct tmt_dtype *dtype,
		    struct tmt_tensor *out, struct tmt_error *err);
