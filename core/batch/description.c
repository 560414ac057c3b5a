#include "batch/description.h"

#include "base/json.h"
#include "base/log.h"
#include "model/side_file.h"
#include "model/transform/scheme.h"

#include <stdio.h>

/* Each figure's key in GGUF, if any, behind the architecture's name, and its keys in config.json.
 */
static const struct {
	const char *name, *gguf_key, *config_keys[4];
} figures[TMT_MAX_FIGURES] = {
	{ "layers", "block_count", { "num_hidden_layers", "n_layer", "n_layers", "num_layers" } },
	{ "width", "embedding_length", { "hidden_size", "n_embd", "d_model", "dim" } },
	{ "heads",
	  "attention.head_count",
	  { "num_attention_heads", "n_head", "n_heads", "num_heads" } },
	{ "kv_heads", "attention.head_count_kv", { "num_key_value_heads" } },
	{ "experts", "expert_count", { "num_local_experts", "num_experts", "n_routed_experts" } },
	{ "context", "context_length", { "max_position_embeddings", "n_positions" } },
	{ "vocabulary", "vocab_size", { "vocab_size" } },
	{ "classes", NULL, { "num_classes" } },
};

/* llama.cpp's names for the quantized values of general.file_type. */
static const char *const file_types[] = {
	[2] = "Q4_0",	 [3] = "Q4_1",	  [7] = "Q8_0",	   [8] = "Q5_0",     [9] = "Q5_1",
	[10] = "Q2_K",	 [11] = "Q3_K_S", [12] = "Q3_K_M", [13] = "Q3_K_L",  [14] = "Q4_K_S",
	[15] = "Q4_K_M", [16] = "Q5_K_S", [17] = "Q5_K_M", [18] = "Q6_K",    [19] = "IQ2_XXS",
	[20] = "IQ2_XS", [21] = "Q2_K_S", [22] = "IQ3_XS", [23] = "IQ3_XXS", [24] = "IQ1_S",
	[25] = "IQ4_NL", [26] = "IQ3_S",  [27] = "IQ3_M",  [28] = "IQ2_S",   [29] = "IQ2_M",
	[30] = "IQ4_XS", [31] = "IQ1_M",  [36] = "TQ1_0",  [37] = "TQ2_0",   [38] = "MXFP4_MOE",
	[39] = "NVFP4",	 [40] = "Q1_0",
};

/* The settings of a quantization_config that are worth naming, and the words around each. */
static const struct {
	const char *key, *before, *after;
} settings[] = {
	{ "quant_method", "", "" },
	{ "quant_algo", "", "" },
	{ "format", "", "" },
	{ "fmt", "", "" },
	{ "bits", "", " bits" },
	{ "num_bits", "", " bits" },
	{ "group_size", "groups of ", "" },
	{ "weight_block_size", "blocks of ", "" },
};

void tmt_description_free(struct tmt_description *description)
{
	tmt_buffer_free(&description->quantization);
	tmt_buffer_free(&description->config);
}

/* An absent span if the model has none that can be read. */
static struct tmt_span read_config(const struct tmt_container *container, struct tmt_buffer *out)
{
	const struct tmt_tensor *file =
		tmt_side_file_find(container->model, TMT_SPAN("model_index.json")) ?:
			tmt_side_file_find(container->model, TMT_SPAN("config.json"));
	TMT_BUFFER(text);
	struct tmt_error why;
	if (!file)
		return TMT_NO_SPAN;
	if (tmt_side_file_read(container->runtime, file, &text, &why) == 0 &&
	    tmt_json_parse_python(tmt_span_trim_text(tmt_buffer_span(&text)), out, &why) == 0)
		return tmt_buffer_span(out);
	tmt_log(TMT_WARNING, "%s: %s: %s", container->source->name, TMT_SHOW(file->name), why.text);
	return TMT_NO_SPAN;
}

/* The first member of an array, or the first value of a map. */
static struct tmt_span first_in(struct tmt_span item)
{
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(item);
	struct tmt_span key, value;
	bool has_one = tmt_cbor_kind(item) == TMT_CBOR_MAP ?
			       tmt_cbor_next_pair(&cursor, &key, &value) :
			       tmt_cbor_next(&cursor, &value);
	return has_one ? value : TMT_NO_SPAN;
}

static struct tmt_span get(struct tmt_span map, const char *key)
{
	return tmt_cbor_kind(map) == TMT_CBOR_MAP ? tmt_cbor_get(map, key) : TMT_NO_SPAN;
}

/* A model of text and images keeps the language model's settings one level down. */
static struct tmt_span get_setting(struct tmt_span config, const char *key)
{
	struct tmt_span value = get(config, key);
	return value.bytes ? value : get(get(config, "text_config"), key);
}

static void describe_architecture(struct tmt_description *out, struct tmt_span attributes,
				  struct tmt_span config)
{
	const struct tmt_span names[] = {
		get(attributes, "general.architecture"),
		first_in(get(config, "architectures")),
		get(config, "architecture"),
		get(config, "_class_name"),
		get(config, "model_type"),
	};
	TMT_FOR_ARRAY(name, names)
		if (tmt_cbor_text(*name, &out->architecture))
			break;
	TMT_FOR_ARRAY(figure, figures) {
		char key[2 * TMT_SHOW_MAX];
		snprintf(key, sizeof(key), "%s.%s", TMT_SHOW(out->architecture),
			 figure->gguf_key ?: "");
		uint64_t value;
		bool is_known = figure->gguf_key && tmt_cbor_uint(get(attributes, key), &value);
		TMT_FOR_ARRAY(config_key, figure->config_keys)
			is_known = is_known ||
				   (*config_key &&
				    tmt_cbor_uint(get_setting(config, *config_key), &value));
		if (is_known)
			out->figures[out->figure_count++] =
				(struct tmt_figure){ figure->name, value };
	}
}

static struct tmt_buffer *next_phrase(struct tmt_buffer *out)
{
	tmt_buffer_add_string(out, out->len > 0 ? ", " : "");
	return out;
}

static void add_setting(struct tmt_buffer *out, const char *before, struct tmt_span value,
			const char *after)
{
	struct tmt_span text;
	bool is_text = tmt_cbor_text(value, &text);
	if (!is_text && tmt_cbor_kind(value) != TMT_CBOR_UINT &&
	    tmt_cbor_kind(value) != TMT_CBOR_ARRAY)
		return;
	tmt_buffer_add_string(next_phrase(out), before);
	if (is_text)
		tmt_buffer_add_span(out, text);
	else
		tmt_json_add_cbor(out, value);
	tmt_buffer_add_string(out, after);
}

static bool is_true(struct tmt_span item)
{
	return item.bytes && (uint8_t)item.bytes[0] == TMT_CBOR_TRUE;
}

static void add_configured(struct tmt_buffer *out, struct tmt_span config)
{
	struct tmt_span scheme = get_setting(config, "quantization_config");
	if (tmt_cbor_kind(scheme) != TMT_CBOR_MAP)
		scheme = get(config, "quantization");
	/* compressed-tensors describes the weights of each group of layers apart. */
	struct tmt_span weights = get(first_in(get(scheme, "config_groups")), "weights");
	TMT_FOR_ARRAY(row, settings) {
		struct tmt_span value = get(scheme, row->key);
		add_setting(out, row->before, value.bytes ? value : get(weights, row->key),
			    row->after);
	}
	/* bitsandbytes names a 4-bit type even if it uses none. */
	if (is_true(get(scheme, "load_in_4bit")))
		add_setting(out, "", get(scheme, "bnb_4bit_quant_type"), "");
	if (is_true(get(scheme, "load_in_4bit")) || is_true(get(scheme, "load_in_8bit")))
		tmt_buffer_add_string(next_phrase(out),
				      is_true(get(scheme, "load_in_4bit")) ? "4 bits" : "8 bits");
}

static bool has_quantized_layout(const struct tmt_tensor *tensor)
{
	return tmt_span_starts(tensor->layout, "gguf.") ||
	       tmt_span_is(tensor->layout, "quant_group") || tmt_span_is(tensor->layout, "mx") ||
	       tmt_span_ends(tensor->layout, "_affine");
}

/* Names the file's type, or else the layout of the largest quantized tensor. */
static void add_stored(struct tmt_buffer *out, const struct tmt_model *model)
{
	const struct tmt_tensor *largest = NULL, *scaled = NULL;
	double parameters = 0, bits = 0;
	bool is_mixed = false;
	TMT_FOR_TENSORS(tensor, model) {
		uint64_t count;
		parameters += tmt_tensor_count(tensor, &count) ? (double)count : 0;
		bits += 8 * (double)tmt_tensor_size(tensor);
		if (tensor->scheme && !scaled)
			scaled = tensor;
		if (!has_quantized_layout(tensor))
			continue;
		is_mixed |= largest && !tmt_span_equal(largest->layout, tensor->layout);
		if (!largest || tmt_tensor_size(tensor) > tmt_tensor_size(largest))
			largest = tensor;
	}
	if (scaled)
		tmt_buffer_add_string(out, tmt_scheme_name(scaled->scheme));
	if (!largest)
		return;
	uint64_t type;
	if (tmt_cbor_uint(get(model->attributes, "general.file_type"), &type) &&
	    type < TMT_COUNT(file_types) && file_types[type])
		tmt_buffer_add_string(next_phrase(out), file_types[type]);
	else
		tmt_buffer_printf(next_phrase(out), "%s%s", TMT_SHOW(largest->layout),
				  is_mixed ? " and others" : "");
	if (parameters > 0 && !scaled)
		tmt_buffer_printf(out, ", %.2f bits per parameter", bits / parameters);
}

int tmt_describe(const struct tmt_container *container, struct tmt_description *out,
		 struct tmt_error *err)
{
	struct tmt_span config = read_config(container, &out->config);
	describe_architecture(out, container->model->attributes, config);
	add_configured(&out->quantization, config);
	if (out->quantization.len == 0)
		add_stored(&out->quantization, container->model);
	return tmt_buffer_check(&out->quantization, err);
}
