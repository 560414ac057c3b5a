#include "model/transform/scheme.h"

#include "base/path.h"
#include "model/side_file.h"
#include "model/transform/transform.h"

#include <fnmatch.h>

/* The types that codes can have. */
enum {
	SMALL_FLOAT = 1, /* of 8 bits or fewer */
	I8 = 2,
	U8 = 4,
	SUB_BYTE = 8, /* integers */
	WORD = 16,    /* wider integers */
	OTHER = 32,
	BYTE = I8 | U8,
	INTEGER = BYTE | SUB_BYTE | WORD,
	ANY = SMALL_FLOAT | INTEGER | OTHER,
};

/* What shows that a layer is of a scheme. */
enum evidence {
	BOTH,	   /* its codes and its companion */
	COMPANION, /* both, or the companion alone if no tensor has the codes' name */
	CODES,	   /* the name of its codes */
	CONTEXT,   /* a matrix of that name and type, in a model that may be quantized */
};

/* One way to recognise a scheme. A layer's tensors have names that differ only in their endings. */
struct tmt_scheme {
	const char *name;
	enum evidence evidence;
	unsigned types;
	struct tmt_span codes, companion;
	/* Optional: tells schemes apart that have the same names. */
	bool (*fits)(const struct tmt_tensor *codes, const struct tmt_tensor *companion);
	const char *cause; /* only in the copy that tmt_scheme_set_cause() makes */
};

static bool has_scale_per_column(const struct tmt_tensor *codes, const struct tmt_tensor *scales)
{
	return codes->rank == 2 && scales->rank == 2 && codes->shape[1] == scales->shape[1];
}

static bool packs_columns(const struct tmt_tensor *codes, const struct tmt_tensor *scales)
{
	return codes->rank == 2 && scales->rank == 2 && codes->shape[1] == scales->shape[1] / 8;
}

#define ENDINGS(codes_, companion_)                                                                \
	.codes = { codes_, sizeof(codes_) - 1 }, .companion = { companion_, sizeof(companion_) - 1 }

/* The first row that matches a layer names its scheme. */
static const struct tmt_scheme schemes[] = {
	{ "ModelOpt NVFP4", COMPANION, U8, ENDINGS("weight", "weight_scale_2") },
	{ "compressed-tensors NVFP4", COMPANION, U8,
	  ENDINGS("weight_packed", "weight_global_scale") },
	{ "compressed-tensors MXFP4 or NVFP4", BOTH, U8, ENDINGS("weight_packed", "weight_scale") },
	{ "compressed-tensors", BOTH, INTEGER, ENDINGS("weight_packed", "weight_scale") },
	{ "compressed-tensors", BOTH, INTEGER, ENDINGS("weight_packed", "weight_zero_point") },
	{ "compressed-tensors", BOTH, INTEGER, ENDINGS("weight", "weight_scale") },
	{ "compressed-tensors", BOTH, ANY, ENDINGS("compressed", "bitmask") },
	{ "compressed-tensors", CODES, INTEGER, ENDINGS("weight_packed", "") },
	{ "FP8", COMPANION, SMALL_FLOAT | BYTE, ENDINGS("", "_scale_inv") },
	{ "FP8", COMPANION, SMALL_FLOAT | BYTE, ENDINGS("weight", "scale_weight") },
	{ "FP8", COMPANION, SMALL_FLOAT | BYTE, ENDINGS("weight", "qscale_weight") },
	{ "FP8", BOTH, SMALL_FLOAT, ENDINGS("", "_scale") },
	{ "FP8", BOTH, SMALL_FLOAT | I8, ENDINGS("weight", "scale") },
	{ "FP8", BOTH, SMALL_FLOAT, ENDINGS("weight", "scales") },
	{ "FP8", BOTH, SMALL_FLOAT, ENDINGS("weight", "scale_inv") },
	{ "FP8", BOTH, SMALL_FLOAT, ENDINGS("", "_scales") },
	{ "FP8", BOTH, SMALL_FLOAT, ENDINGS("", ".scale") },
	{ "FP8", BOTH, SMALL_FLOAT, ENDINGS("", "/scale") },
	{ "FP8 or compressed-tensors", COMPANION, SMALL_FLOAT, ENDINGS("weight", "weight_scale") },
	{ "GPTQ", COMPANION, INTEGER, ENDINGS("qweight", "g_idx") },
	{ "GPTQ", BOTH, INTEGER, ENDINGS("qweight", "scales"), .fits = has_scale_per_column },
	{ "AWQ", BOTH, INTEGER, ENDINGS("qweight", "scales"), .fits = packs_columns },
	{ "GPTQ or AWQ", BOTH, INTEGER, ENDINGS("qweight", "scales") },
	{ "GPTQ or AWQ", COMPANION, INTEGER, ENDINGS("qweight", "qzeros") },
	{ "GPTQ or AWQ", CODES, INTEGER, ENDINGS("qweight", "") },
	{ "GPTQ Marlin", BOTH, WORD, ENDINGS("B", "s") },
	/* Its 4-bit codes may be labelled with any type. */
	{ "bitsandbytes", COMPANION, ANY, ENDINGS("", ".quant_state.bitsandbytes__nf4") },
	{ "bitsandbytes", COMPANION, ANY, ENDINGS("", ".quant_state.bitsandbytes__fp4") },
	{ "bitsandbytes", COMPANION, ANY, ENDINGS("weight", "weight.absmax") },
	{ "bitsandbytes", COMPANION, ANY, ENDINGS("weight", "weight.nested_absmax") },
	{ "bitsandbytes", COMPANION, ANY, ENDINGS("weight", "weight.quant_map") },
	{ "bitsandbytes", COMPANION, I8, ENDINGS("weight", "SCB") },
	{ "MXFP4", BOTH, U8, ENDINGS("blocks", "scales") },
	{ "MXFP4", CODES, U8, ENDINGS("proj_blocks", "") },
	{ "MXFP4", CODES, U8, ENDINGS("weight.blocks", "") },
	{ "MLX", BOTH, INTEGER, ENDINGS("weight", "scales") },
	{ "HQQ", BOTH, ANY, ENDINGS("W_q", "scale") },
	{ "EXL2", BOTH, INTEGER, ENDINGS("q_weight", "q_scale") },
	{ "EXL3", BOTH, INTEGER, ENDINGS("trellis", "suh") },
	{ "AQLM", BOTH, INTEGER, ENDINGS("codes", "codebooks") },
	{ "Quanto", BOTH, SMALL_FLOAT | BYTE, ENDINGS("._data", "._scale") },
	{ "Quanto", BOTH, BYTE, ENDINGS("._data._data", "._scale") },
	{ "torchao", BOTH, SMALL_FLOAT | INTEGER, ENDINGS("qdata", "scale") },
	{ "torchao", BOTH, INTEGER, ENDINGS("int_data", "scale") },
	{ "torchao", BOTH, SMALL_FLOAT, ENDINGS("float8_data", "scale") },
	{ "torchao", BOTH, U8, ENDINGS("quantized_data", "quantized_scalers") },
	{ "ONNX Runtime", BOTH, SMALL_FLOAT | INTEGER, ENDINGS("_quantized", "_scale") },
	{ "scaled integers", BOTH, I8 | SUB_BYTE, ENDINGS("", "_scale") },
	{ "FP8", CONTEXT, SMALL_FLOAT, ENDINGS("", "") },
	{ "compressed-tensors, bitsandbytes or NVFP4", CONTEXT, BYTE, ENDINGS("weight", "") },
};

static const struct tmt_scheme onnx = { .name = "ONNX DequantizeLinear" };

const char *tmt_scheme_name(const struct tmt_scheme *scheme)
{
	return scheme->name;
}

static bool has_type(const struct tmt_tensor *tensor, unsigned types)
{
	if (!tmt_span_equal(tensor->layout, TMT_DENSE) || !tmt_tensor_is_file(tensor))
		return false;
	const struct tmt_dtype *dtype = tensor->parts->dtype;
	char kind = dtype->name[0];
	/* E8M0 has no sign and no fraction: it is for scales. */
	if (kind == 'f' && dtype->bits <= 8 && !tmt_dtype_is(dtype, "f8_e8m0"))
		return types & SMALL_FLOAT;
	if (kind != 'i' && kind != 'u')
		return types & OTHER;
	return types & (dtype->bits < 8 ? SUB_BYTE :
			dtype->bits > 8 ? WORD :
			kind == 'i'	? I8 :
					  U8);
}

static bool is_separator(char byte)
{
	return byte == '.' || byte == '/' || byte == '_';
}

/* An ending matches only whole words, so that "bias" does not end in "s". */
static bool has_ending(struct tmt_span key, struct tmt_span ending)
{
	if (ending.len == 0 || key.len < ending.len)
		return ending.len == 0;
	const char *start = key.bytes + key.len - ending.len;
	return *start == ending.bytes[0] && memcmp(start, ending.bytes, ending.len) == 0 &&
	       (start == key.bytes || is_separator(start[-1]) || is_separator(*start));
}

struct finder {
	struct tmt_model *model;
	struct tmt_buffer sorted; /* struct tmt_tensor *, by key; made by the first lookup */
	struct tmt_buffer key;
};

static void finder_free(struct finder *finder)
{
	tmt_buffer_free(&finder->sorted);
	tmt_buffer_free(&finder->key);
}

static int compare_keys(const void *left, const void *right)
{
	return tmt_span_compare((*(struct tmt_tensor *const *)left)->key,
				(*(struct tmt_tensor *const *)right)->key);
}

static struct tmt_tensor *look_up(struct finder *finder, struct tmt_span key)
{
	if (finder->sorted.len == 0) {
		TMT_FOR_TENSORS(tensor, finder->model)
			tmt_buffer_add(&finder->sorted, &tensor, sizeof(struct tmt_tensor *));
		tmt_buffer_sort(&finder->sorted, sizeof(struct tmt_tensor *), compare_keys);
	}
	const struct tmt_tensor *wanted = &(struct tmt_tensor){ .key = key };
	struct tmt_tensor **found = bsearch(&wanted, tmt_buffer_span(&finder->sorted).bytes,
					    TMT_ITEM_COUNT(&finder->sorted, struct tmt_tensor *),
					    sizeof(struct tmt_tensor *), compare_keys);
	return found ? *found : NULL;
}

/* Whether `scheme` is a better name for a layer than `other`, which may be NULL. */
static bool outranks(const struct tmt_scheme *scheme, const struct tmt_scheme *other)
{
	return !other || (other != &onnx && (scheme == &onnx || scheme < other));
}

static void mark(struct tmt_tensor *tensor, const struct tmt_scheme *scheme,
		 enum tmt_scheme_role role)
{
	if (!tensor->scheme || role < tensor->scheme_role ||
	    (role == tensor->scheme_role && outranks(scheme, tensor->scheme))) {
		tensor->scheme = scheme;
		tensor->scheme_role = role;
	}
}

static void match_companion(struct finder *finder, const struct tmt_scheme *scheme,
			    struct tmt_tensor *companion)
{
	finder->key.len = 0;
	tmt_buffer_add(&finder->key, companion->key.bytes,
		       companion->key.len - scheme->companion.len);
	tmt_buffer_add_span(&finder->key, scheme->codes);
	struct tmt_tensor *codes = look_up(finder, tmt_buffer_span(&finder->key));
	if (!codes && scheme->evidence == COMPANION) {
		mark(companion, scheme, TMT_SCHEME_ORPHAN);
	} else if (codes && has_type(codes, scheme->types) &&
		   (!scheme->fits || scheme->fits(codes, companion))) {
		mark(codes, scheme, TMT_SCHEME_CODES);
		mark(companion, scheme, TMT_SCHEME_COMPANION);
	}
}

static bool matches_codes(const struct tmt_scheme *scheme, const struct tmt_tensor *tensor)
{
	return has_ending(tensor->key, scheme->codes) && has_type(tensor, scheme->types);
}

static void match_names(struct finder *finder, struct tmt_tensor *tensor)
{
	TMT_FOR_ARRAY(row, schemes)
		if (row->companion.len > 0 && has_ending(tensor->key, row->companion))
			match_companion(finder, row, tensor);
		else if (row->evidence == CODES && matches_codes(row, tensor))
			mark(tensor, row, TMT_SCHEME_CODES);
}

static bool says_quantized(struct tmt_span config)
{
	static const char key[] = "\"quantization_config\"";
	return config.len > 0 && memmem(config.bytes, config.len, key, strlen(key));
}

/* The model's own config.json, those of its components, or else the one beside its file. */
static bool config_says_quantized(const struct tmt_transform_input *input)
{
	struct tmt_error ignored;
	TMT_BUFFER(text);
	TMT_FOR_SIDE_FILES(file, input->model)
	if (tmt_span_ends(file->key, "/config.json"))
		tmt_side_file_read(input->runtime, file, &text, &ignored);
	TMT_AUTOSOURCE struct tmt_source *config = NULL;
	if (text.len == 0 &&
	    tmt_source_open_sibling(input->source, "config.json", &config, &ignored) == 0) {
		tmt_buffer_resize(&text, tmt_min(config->size, TMT_MAX_CONFIG_SIZE));
		if (text.len > 0)
			tmt_source_read(config, text.bytes, text.len, 0, &ignored);
	}
	return says_quantized(tmt_buffer_span(&text));
}

/* FP8 is also used without scales. A matrix of it counts as plain values unless the model has other
 * quantized layers, is one shard of several, or has a config.json that says it is quantized. */
static bool may_be_quantized(const struct tmt_transform_input *input)
{
	TMT_FOR_TENSORS(tensor, input->model)
		if (tensor->scheme)
			return true;
	bool is_shard =
		fnmatch("*[0-9]-of-[0-9]*", tmt_path_file_name(input->source->name), 0) == 0;
	return is_shard || config_says_quantized(input);
}

static const struct tmt_scheme *suspected_scheme(const struct tmt_tensor *tensor)
{
	if (tensor->scheme || tensor->rank < 2 || !has_type(tensor, SMALL_FLOAT | BYTE))
		return NULL;
	TMT_FOR_ARRAY(row, schemes)
		if (row->evidence == CONTEXT && matches_codes(row, tensor))
			return row;
	return NULL;
}

static int find_schemes(const struct tmt_transform_input *input, void *state, struct tmt_error *err)
{
	struct tmt_model *model = input->model;
	TMT_CLEANUP(finder_free) struct finder finder = { .model = model };
	TMT_FOR_TENSORS(tensor, model)
		match_names(&finder, tensor);
	TMT_TRY(tmt_buffer_check(&finder.sorted, err));
	TMT_TRY(tmt_buffer_check(&finder.key, err));

	bool is_quantized = false;
	TMT_FOR_TENSORS(tensor, model) {
		const struct tmt_scheme *scheme = suspected_scheme(tensor);
		if (!scheme)
			continue;
		is_quantized = is_quantized || may_be_quantized(input);
		if (!is_quantized)
			break;
		mark(tensor, scheme, TMT_SCHEME_CODES);
	}
	return 0;
}

const struct tmt_transform tmt_transform_schemes = { .apply = find_schemes };

int tmt_schemes_mark_onnx(struct tmt_model *model, const struct tmt_buffer *inputs,
			  struct tmt_error *err)
{
	TMT_CLEANUP(finder_free) struct finder finder = { .model = model };
	TMT_FOR_ITEMS(struct tmt_scaled_input, input, inputs) {
		struct tmt_tensor *codes = look_up(&finder, input->codes);
		struct tmt_tensor *scale = look_up(&finder, input->scale);
		if (codes)
			mark(codes, &onnx, TMT_SCHEME_CODES);
		if (codes && scale)
			mark(scale, &onnx, TMT_SCHEME_COMPANION);
	}
	/* Small floats may reach such an operator through another, such as Transpose. */
	TMT_FOR_TENSORS(tensor, model)
		if (inputs->len > 0 && tensor->rank >= 2 && has_type(tensor, SMALL_FLOAT) &&
		    !tensor->scheme)
			mark(tensor, &onnx, TMT_SCHEME_CODES);
	TMT_TRY(tmt_buffer_check(inputs, err));
	return tmt_buffer_check(&finder.sorted, err);
}

int tmt_scheme_set_cause(struct tmt_tensor *tensor, const char *name, const char *cause,
			 struct tmt_arena *arena, struct tmt_error *err)
{
	struct tmt_scheme scheme = { .name = tmt_arena_printf(arena, "%s", name),
				     .cause = tmt_arena_printf(arena, "%s", cause) };
	const struct tmt_scheme *kept = tmt_arena_dup(arena, &scheme, sizeof(scheme));
	if (!kept || !scheme.name || !scheme.cause)
		return tmt_fail_memory(err);
	if (!tensor->scheme || tensor->scheme_role == TMT_SCHEME_COMPANION)
		tensor->scheme_role = TMT_SCHEME_CODES;
	tensor->scheme = kept;
	return 0;
}

int tmt_scheme_refuse(const struct tmt_tensor *tensor, struct tmt_error *err)
{
	const struct tmt_scheme *scheme = tensor->scheme;
	if (scheme->evidence == CONTEXT)
		return tmt_fail(
			err, ENOTSUP,
			"tensor '%s' seems to be quantized with %s, and its scale is missing "
			"or in another shard",
			TMT_SHOW(tensor->key), scheme->name);
	const char *cause = scheme->cause ?:
				    tensor->scheme_role == TMT_SCHEME_ORPHAN ?
				    "its codes are missing or in another shard" :
				    "the scales of that scheme cannot be applied";
	return tmt_fail(err, ENOTSUP, "tensor '%s' belongs to a layer quantized with %s, and %s",
			TMT_SHOW(tensor->key), scheme->name, cause);
}

int tmt_schemes_refuse(const struct tmt_model *model, struct tmt_error *err)
{
	const struct tmt_tensor *named = NULL;
	TMT_FOR_TENSORS(tensor, model) {
		if (!tensor->scheme || tensor->scheme_role == TMT_SCHEME_COMPANION)
			continue;
		if (tensor->scheme->cause)
			return tmt_scheme_refuse(tensor, err);
		if (!named || outranks(tensor->scheme, named->scheme))
			named = tensor;
	}
	return named ? tmt_scheme_refuse(named, err) : 0;
}
