#include "model/quantized/layer.h"

#include "base/json.h"
#include "model/layout.h"
#include "model/name.h"
#include "model/verify.h"

/* A whole row or column may have to be in memory. */
#define MAX_SIDE ((uint64_t)1 << 24)
#define MAX_ELEMENTS ((uint64_t)1 << 48)
#define MAX_DESCRIPTION (64 * TMT_KIB)

int tmt_layer_refuse_setting(const char *key, struct tmt_span value, struct tmt_error *err)
{
	if (!value.bytes)
		return tmt_layer_refuse(err, "its config has no %s", key);
	TMT_BUFFER(text);
	tmt_json_add_cbor(&text, value);
	return tmt_layer_refuse(err, "its config's %s of %s is not supported", key,
				TMT_SHOW(tmt_buffer_span(&text)));
}

int tmt_layer_refuse_name(const struct tmt_layer *layer, struct tmt_error *err)
{
	return tmt_layer_refuse(err,
				"its name is none that the config's method '%s' gives to codes",
				TMT_SHOW(layer->config->method));
}

int tmt_layer_length(const char *key, struct tmt_span value, uint64_t *out, struct tmt_error *err)
{
	*out = TMT_WHOLE;
	enum tmt_cbor_kind kind = tmt_cbor_kind(value);
	bool is_whole = (kind == TMT_CBOR_NEGATIVE || kind == TMT_CBOR_FLOAT) &&
			tmt_cbor_number(value) == -1;
	if (is_whole || (tmt_setting_uint(value, out) && *out > 0))
		return 0;
	return tmt_layer_refuse_setting(key, value, err);
}

int tmt_layer_block(const char *key, struct tmt_span value, struct tmt_grid *out,
		    struct tmt_error *err)
{
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(value);
	struct tmt_span height, width, text;
	/* Early releases of compressed-tensors wrote "128x128". */
	const char *cross = tmt_cbor_text(value, &text) ? memchr(text.bytes, 'x', text.len) : NULL;
	bool is_read;
	if (cross) {
		height = (struct tmt_span){ text.bytes, (size_t)(cross - text.bytes) };
		is_read = tmt_span_to_u64(height, &out->height) &&
			  tmt_span_to_u64(tmt_span_after(text, height.len + 1), &out->width);
	} else {
		is_read = tmt_cbor_kind(value) == TMT_CBOR_ARRAY && tmt_cbor_count(value) == 2 &&
			  tmt_cbor_next(&cursor, &height) && tmt_cbor_next(&cursor, &width) &&
			  tmt_setting_uint(height, &out->height) &&
			  tmt_setting_uint(width, &out->width);
	}
	return is_read && out->height && out->width ? 0 : tmt_layer_refuse_setting(key, value, err);
}

bool tmt_layer_is_named(struct tmt_layer *layer, const char *ending, const char *dense_ending)
{
	struct tmt_span key = layer->codes->key;
	if (!tmt_span_ends(key, ending))
		return false;
	layer->stem = (struct tmt_span){ key.bytes, key.len - strlen(ending) };
	layer->dense_ending = dense_ending;
	return true;
}

const struct tmt_tensor *tmt_layer_take(struct tmt_layer *layer, const char *ending)
{
	TMT_BUFFER(key);
	tmt_buffer_add_span(&key, layer->stem);
	tmt_buffer_add_string(&key, ending);
	struct tmt_layer_member *member = (struct tmt_layer_member *)tmt_name_search(
		layer->members, sizeof(*member), tmt_buffer_span(&key));
	if (key.failed || !member || !tmt_span_equal(member->key, tmt_buffer_span(&key)))
		return NULL;
	assert(layer->taken_count < TMT_LAYER_MEMBERS);
	layer->taken[layer->taken_count++] = member;
	return member->tensor;
}

int tmt_layer_require(struct tmt_layer *layer, const char *ending, const struct tmt_tensor **out,
		      struct tmt_error *err)
{
	if ((*out = tmt_layer_take(layer, ending)))
		return 0;
	return tmt_layer_refuse(err, "'%s%s' is missing, or is in another shard",
				TMT_SHOW(layer->stem), ending);
}

int tmt_layer_check_type(const struct tmt_tensor *tensor, const char *const *types,
			 struct tmt_error *err)
{
	if (!tmt_span_equal(tensor->layout, TMT_DENSE) || !tmt_tensor_is_file(tensor) ||
	    tmt_layout_check(tensor, err) < 0 ||
	    tmt_shape_product(tensor->shape, tensor->rank) > MAX_ELEMENTS)
		return tmt_layer_refuse(err, "'%s' is not a dense array that can be read",
					TMT_SHOW(tensor->key));
	for (; !tensor->parts->foreign_type.bytes && *types; types++)
		if (tmt_dtype_is(tensor->parts->dtype, *types))
			return 0;
	return tmt_layer_refuse(err, "'%s' has the type %s, which does not fit the config",
				TMT_SHOW(tensor->key), TMT_SHOW(tmt_part_type_name(tensor->parts)));
}

static const char *show_shape(struct tmt_buffer *out, const uint64_t *shape, size_t rank)
{
	tmt_tensor_add_shape(out, &(struct tmt_tensor){ .shape = shape, .rank = rank });
	return tmt_buffer_string(out);
}

int tmt_layer_check_rank(const struct tmt_tensor *tensor, size_t least, size_t most,
			 struct tmt_error *err)
{
	if (tensor->rank >= least && tensor->rank <= most)
		return 0;
	return tmt_layer_refuse(err, "'%s' has %zu dimensions, which does not fit the scheme",
				TMT_SHOW(tensor->key), tensor->rank);
}

int tmt_layer_read(const struct tmt_layer *layer, const struct tmt_tensor *tensor,
		   struct tmt_buffer *out, struct tmt_error *err)
{
	TMT_AUTOSTREAM struct tmt_stream *stream = NULL;
	if (tensor->parts->size > MAX_DESCRIPTION)
		return tmt_layer_refuse(err, "'%s' is too large", TMT_SHOW(tensor->key));
	tmt_buffer_resize(out, tensor->parts->size);
	TMT_TRY(tmt_buffer_check(out, err));
	int rc = tmt_part_open(layer->input->runtime, tensor->parts, &stream, err);
	if (rc == 0)
		rc = tmt_stream_read(stream, out->bytes, out->len, 0, err);
	return rc < 0 ? tmt_fail_in(err, rc == -EBADMSG ? -ENOTSUP : rc, "'%s' cannot be read",
				    TMT_SHOW(tensor->key)) :
			0;
}

static int check_shape(const struct tmt_layer *layer, bool fits, struct tmt_error *err)
{
	TMT_BUFFER(shape);
	uint64_t count = tmt_shape_product(layer->shape, layer->rank);
	if (fits && count > 0 && count <= MAX_ELEMENTS)
		return 0;
	return tmt_layer_refuse(err, "its shape %s is empty or too large",
				show_shape(&shape, layer->shape, layer->rank));
}

int tmt_layer_set_shape(struct tmt_layer *layer, size_t stack_rank, uint64_t rows, uint64_t columns,
			struct tmt_error *err)
{
	assert(stack_rank + 2 <= TMT_LAYER_RANK && stack_rank < layer->codes->rank);
	memcpy(layer->shape, layer->codes->shape, stack_rank * sizeof(uint64_t));
	layer->stack_rank = stack_rank;
	layer->rank = stack_rank + 2;
	layer->how.rows = layer->shape[stack_rank] = rows;
	layer->how.columns = layer->shape[stack_rank + 1] = columns;
	return check_shape(layer, rows <= MAX_SIDE && columns <= MAX_SIDE, err);
}

int tmt_layer_set_flat(struct tmt_layer *layer, const uint64_t *shape, size_t rank,
		       struct tmt_error *err)
{
	assert(rank <= TMT_LAYER_RANK);
	memcpy(layer->shape, shape, rank * sizeof(uint64_t));
	layer->stack_rank = 0;
	layer->rank = rank;
	layer->how.rows = 1;
	layer->how.columns = tmt_shape_product(shape, rank);
	return check_shape(layer, rank != 2 || shape[0] <= MAX_SIDE, err);
}

/* Dimensions of 1 at the end make no difference: libraries write both [N] and [N,1]. */
static bool has_shape(const struct tmt_tensor *tensor, const uint64_t *shape, size_t rank)
{
	for (size_t axis = 0; axis < tmt_max(rank, tensor->rank); axis++)
		if ((axis < rank ? shape[axis] : 1) !=
		    (axis < tensor->rank ? tensor->shape[axis] : 1))
			return false;
	return true;
}

static int refuse_shape(const struct tmt_layer *layer, const struct tmt_tensor *tensor,
			const char *needed, struct tmt_error *err)
{
	TMT_BUFFER(found);
	TMT_BUFFER(weight);
	return tmt_layer_refuse(
		err, "'%s' has the shape %s, where the config and a weight of %s need %s",
		TMT_SHOW(tensor->key), show_shape(&found, tensor->shape, tensor->rank),
		show_shape(&weight, layer->shape, layer->rank), needed);
}

static int check_size(const struct tmt_layer *layer, const struct tmt_tensor *tensor, uint64_t size,
		      struct tmt_error *err)
{
	if (tensor->parts->size == size)
		return 0;
	TMT_BUFFER(needed);
	tmt_buffer_printf(&needed, "%" PRIu64 " bytes", size);
	return refuse_shape(layer, tensor, tmt_buffer_string(&needed), err);
}

int tmt_layer_add_grid(struct tmt_layer *layer, enum tmt_scaled_role role,
		       const struct tmt_tensor *tensor, struct tmt_grid grid, struct tmt_error *err)
{
	const struct tmt_dtype *dtype = tensor->parts->dtype;
	bool checks_shape = grid.word_bits == 0;
	grid.word_bits = grid.word_bits ?: dtype->bits;
	grid.height = grid.height ?: 1;
	grid.width = grid.width ?: 1;
	if (!grid.bits) {
		grid.type = tmt_number_type_named(dtype->name);
		grid.bits = dtype->bits;
	}
	tmt_grid_lay_out(&grid, layer->how.rows, layer->how.columns);
	grid.is_shared =
		grid.height == TMT_WHOLE && grid.width == TMT_WHOLE && has_shape(tensor, NULL, 0);

	size_t stack_rank = grid.is_shared ? 0 : layer->stack_rank;
	uint64_t shape[TMT_LAYER_RANK];
	memcpy(shape, layer->shape, sizeof(shape));
	shape[stack_rank + grid.is_transposed] = grid.word_rows;
	shape[stack_rank + !grid.is_transposed] = grid.word_columns;
	TMT_BUFFER(needed);
	if (checks_shape && !has_shape(tensor, shape, stack_rank + 2))
		return refuse_shape(layer, tensor, show_shape(&needed, shape, stack_rank + 2), err);
	TMT_TRY(check_size(layer, tensor,
			   tmt_shape_product(shape, stack_rank) * tmt_grid_size(&grid), err));
	layer->how.grids[role] = grid;
	layer->inputs[role] = tensor;
	return 0;
}

int tmt_layer_add_scales(struct tmt_layer *layer, const struct tmt_tensor *tensor,
			 struct tmt_grid grid, struct tmt_error *err)
{
	TMT_TRY(tmt_layer_check_type(
		tensor, TMT_WORDS(TMT_FLOAT_TYPES, "f8_e4m3fn", "f8_e8m0", "u8"), err));
	if (tmt_dtype_is(tensor->parts->dtype, "u8")) {
		grid.type = tmt_number_type_named("f8_e8m0");
		grid.bits = 8;
	}
	return tmt_layer_add_grid(layer, TMT_SCALES, tensor, grid, err);
}

int tmt_layer_add_float_codes(struct tmt_layer *layer, bool is_fp4, struct tmt_error *err)
{
	const struct tmt_tensor *codes = layer->codes;
	TMT_TRY(tmt_layer_check_type(
		codes, is_fp4 ? TMT_WORDS("u8", "i8", "f4_e2m1") : TMT_WORDS(TMT_FP8_TYPES), err));
	TMT_TRY(tmt_layer_check_rank(codes, 2, TMT_LAYER_RANK, err));
	struct tmt_grid grid = { .type = tmt_number_type_named("f4_e2m1"), .bits = is_fp4 ? 4 : 0 };
	const uint64_t *matrix = codes->shape + codes->rank - 2;
	unsigned in_an_element = is_fp4 ? codes->parts->dtype->bits / 4 : 1;
	TMT_TRY(tmt_layer_set_shape(layer, codes->rank - 2, matrix[0], matrix[1] * in_an_element,
				    err));
	return tmt_layer_add_grid(layer, TMT_CODES, codes, grid, err);
}

int tmt_layer_add_list(struct tmt_layer *layer, enum tmt_scaled_role role,
		       const struct tmt_tensor *tensor, struct tmt_error *err)
{
	uint64_t count = role == TMT_GROUP_INDEX ? layer->how.columns :
			 role == TMT_CODE_TABLE	 ? (uint64_t)1 << layer->how.grids[TMT_CODES].bits :
						   1;
	TMT_TRY(tmt_layer_check_type(tensor, TMT_WORDS(role == TMT_GROUP_INDEX ? "i32" : "f32"),
				     err));
	TMT_BUFFER(needed);
	if (!has_shape(tensor, &count, 1))
		return refuse_shape(layer, tensor, show_shape(&needed, &count, 1), err);
	layer->inputs[role] = tensor;
	return 0;
}

int tmt_layer_dense_key(const struct tmt_layer *layer, struct tmt_span *out, struct tmt_error *err)
{
	TMT_BUFFER(key);
	tmt_buffer_add_span(&key, layer->stem);
	tmt_buffer_add_string(&key, layer->dense_ending);
	return tmt_model_keep(layer->input->model, &key, out, err);
}

static bool is_conv1d(const struct tmt_layer *layer, struct tmt_span key)
{
	static const char *const endings[] = { ".c_attn.weight", ".q_attn.weight", ".c_proj.weight",
					       ".c_fc.weight" };
	TMT_FOR_ARRAY(ending, endings)
		if (tmt_span_ends(key, *ending))
			return layer->may_be_conv1d && layer->config->has_conv1d &&
			       layer->rank == 2;
	return false;
}

int tmt_layer_build(const struct tmt_layer *layer, const struct tmt_dtype *dtype,
		    struct tmt_tensor *out, struct tmt_error *err)
{
	struct tmt_arena *arena = &layer->input->model->arena;
	struct tmt_tensor dense = *layer->codes;
	uint64_t *shape = tmt_arena_dup(arena, layer->shape, layer->rank * sizeof(uint64_t));
	struct tmt_part *part = tmt_arena_alloc(arena, 1, sizeof(*part));
	if (!shape || !part)
		return tmt_fail_memory(err);
	TMT_TRY(tmt_layer_dense_key(layer, &dense.key, err));
	bool transposes = is_conv1d(layer, dense.key);
	if (transposes)
		TMT_SWAP(shape[0], shape[1]);
	/* The attributes of the file go on describing what is stored. */
	*part = (struct tmt_part){
		.name = TMT_DATA,
		.dtype = dtype,
		.size = tmt_shape_product(shape, layer->rank) * (dtype->bits / 8),
		.foreign_encoding = tmt_part_encoding_name(layer->codes->parts),
	};
	const struct tmt_part *inputs[TMT_SCALED_INPUTS] = { 0 };
	for (size_t role = 0; role < TMT_SCALED_INPUTS; role++) {
		if (!layer->inputs[role])
			continue;
		struct tmt_tensor input = *layer->inputs[role];
		part->stored_size += input.parts->stored_size;
		part->fault = part->fault.bytes ? part->fault : input.parts->fault;
		if (input.time_kind != TMT_TIME_UNKNOWN && input.mtime > dense.mtime)
			tmt_tensor_set_time(&dense, input.mtime);
		if (layer->input->verify)
			TMT_TRY(tmt_verify_on_open(&input, arena, err));
		inputs[role] = input.parts;
	}
	dense.name = dense.key;
	dense.native_layout = dense.native = TMT_NO_SPAN;
	dense.shape = shape;
	dense.rank = layer->rank;
	dense.parts = part;
	dense.scheme = NULL;
	dense.follows_dtype = true;
	dense.inferred_axis = 0;
	struct tmt_conversion conversion = { .tensor = &dense, .arena = arena };
	TMT_TRY(tmt_convert_scaled(&conversion, &layer->how, inputs, transposes, err));
	part->expression = conversion.result;
	*out = dense;
	return 0;
}
