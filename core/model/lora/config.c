#include "model/lora/config.h"

#include "base/json.h"

#include <math.h>

#define ALTERS_BASE "it was trained on an altered base, and has to be saved as a plain LoRA first"

/* Settings that are read below, or that bear only on training or on which tensors there are. */
static const char *const known[] = {
	"alpha_pattern",
	"astra_config",
	"auto_mapping",
	"base_model_name_or_path",
	"bias",
	"corda_config",
	"ensure_weight_tying",
	"eva_config",
	"exclude_modules",
	"fan_in_fan_out",
	"inference_mode",
	"init_lora_weights",
	"layers_pattern",
	"layers_to_transform",
	"loftq_config",
	"lora_alpha",
	"lora_bias",
	"lora_dropout",
	"megatron_core",
	"merge_weights",
	"modules_to_save",
	"peft_type",
	"peft_version",
	"qalora_group_size",
	"r",
	"rank_pattern",
	"revision",
	"runtime_config",
	"target_modules",
	"task_type",
	"trainable_token_indices",
	"use_dora",
	"use_rslora",
	NULL,
};

static const struct {
	const char *key, *why;
} refused[] = {
	{ "alora_invocation_tokens", "the adapter applies only after certain tokens" },
	{ "arrow_config", "each token chooses among several adapters" },
	{ "kasa_config", "it was trained on an altered base" },
	{ "layer_replication", "it adds layers to the model" },
	{ "lora_ga_config", ALTERS_BASE },
	{ "target_parameters", "its keys do not say which parameters they adapt" },
};

/* Those that leave the base as it is. */
static const char *const plain_initializations[] = { "gaussian", "eva",	 "orthogonal",
						     "mica",	 "nora", NULL };
static const char *const altering_initializations[] = { "pissa", "olora",   "corda", "astra",
							"loftq", "lora_ga", NULL };

static bool is_listed(struct tmt_span word, const char *const *list)
{
	while (*list && !tmt_span_is(word, *list))
		list++;
	return *list;
}

static bool is_missing(struct tmt_span value)
{
	return !value.bytes || tmt_cbor_is_null(value);
}

static bool is_unset(struct tmt_span value)
{
	enum tmt_cbor_kind kind = tmt_cbor_kind(value);
	return is_missing(value) || (uint8_t)value.bytes[0] == TMT_CBOR_FALSE ||
	       ((kind == TMT_CBOR_ARRAY || kind == TMT_CBOR_MAP) && tmt_cbor_count(value) == 0);
}

static int check_keys(struct tmt_span map, struct tmt_error *err)
{
	TMT_FOR_CBOR_PAIRS(item, value, map) {
		struct tmt_span key;
		if (!tmt_cbor_text(item, &key) || is_listed(key, known) || is_unset(value))
			continue;
		const char *why = "what that does to the weights is not known";
		TMT_FOR_ARRAY(row, refused)
			if (tmt_span_is(key, row->key))
				why = row->why;
		return tmt_fail(err, ENOTSUP, "cannot merge an adapter with '%s': %s",
				TMT_SHOW(key), why);
	}
	return 0;
}

static int check_kind(struct tmt_span map, struct tmt_error *err)
{
	struct tmt_span type, how = tmt_cbor_get(map, "init_lora_weights");
	if (!tmt_cbor_text(tmt_cbor_get(map, "peft_type"), &type))
		return tmt_malformed(err, "it names no 'peft_type'");
	if (!tmt_span_is(type, "LORA"))
		return tmt_fail(err, ENOTSUP, "its 'peft_type' is %s, and only LORA can be merged",
				TMT_SHOW(type));
	if (is_missing(how) || tmt_cbor_kind(how) == TMT_CBOR_BOOL)
		return 0;
	if (!tmt_cbor_text(how, &how))
		return tmt_malformed(err, "'init_lora_weights' is neither true, false nor a name");
	if (is_listed(how, plain_initializations))
		return 0;
	bool alters = is_listed(how, altering_initializations) || tmt_span_starts(how, "pissa_");
	return tmt_fail(err, ENOTSUP, "cannot merge an adapter whose 'init_lora_weights' is %s: %s",
			TMT_SHOW(how), alters ? ALTERS_BASE : "that may have altered the base");
}

static int read_flag(struct tmt_span map, const char *key, bool *out, struct tmt_error *err)
{
	struct tmt_span value = tmt_cbor_get(map, key);
	if (!is_missing(value) && tmt_cbor_kind(value) != TMT_CBOR_BOOL)
		return tmt_malformed(err, "'%s' is neither true nor false", key);
	*out = !is_unset(value);
	return 0;
}

static int read_patterns(struct tmt_span map, const char *key, struct tmt_patterns *out,
			 struct tmt_error *err)
{
	struct tmt_span value = tmt_cbor_get(map, key);
	if (!is_missing(value) && tmt_cbor_kind(value) != TMT_CBOR_MAP)
		return tmt_malformed(err, "'%s' is not an object", key);
	int rc = tmt_patterns_read(value, out, err);
	return rc < 0 ? tmt_fail_in(err, rc, "'%s'", key) : 0;
}

int tmt_lora_config_read(struct tmt_span json, struct tmt_lora_config *out, struct tmt_error *err)
{
	TMT_TRY(tmt_json_parse_python(tmt_span_trim_text(json), &out->parsed, err));
	struct tmt_span map = tmt_buffer_span(&out->parsed), rank = tmt_cbor_get(map, "r");
	TMT_TRY(check_kind(map, err));
	TMT_TRY(check_keys(map, err));
	if (!tmt_lora_number(tmt_cbor_get(map, "lora_alpha"), &out->alpha))
		return tmt_malformed(err, "'lora_alpha' is missing or not a number");
	if (!is_missing(rank) && (!tmt_lora_number(rank, &out->rank) || out->rank < 1))
		return tmt_malformed(err, "'r' is not a positive number");
	TMT_TRY(read_flag(map, "use_rslora", &out->is_rank_stabilized, err));
	TMT_TRY(read_flag(map, "use_dora", &out->has_magnitudes, err));
	TMT_TRY(read_flag(map, "lora_bias", &out->has_biases, err));
	TMT_TRY(read_flag(map, "fan_in_fan_out", &out->says_transposed, err));
	TMT_TRY(read_flag(map, "ensure_weight_tying", &out->keeps_tie, err));
	if (out->has_magnitudes && out->has_biases)
		return tmt_malformed(err, "'use_dora' and 'lora_bias' exclude each other");
	out->saved_modules = tmt_cbor_get(map, "modules_to_save");
	out->token_indices = tmt_cbor_get(map, "trainable_token_indices");
	out->task = tmt_cbor_get(map, "task_type");
	if (!is_missing(out->saved_modules) && tmt_cbor_kind(out->saved_modules) != TMT_CBOR_ARRAY)
		return tmt_malformed(err, "'modules_to_save' is not a list");
	TMT_TRY(read_patterns(map, "alpha_pattern", &out->alphas, err));
	return read_patterns(map, "rank_pattern", &out->ranks, err);
}

void tmt_lora_config_free(struct tmt_lora_config *config)
{
	tmt_patterns_free(&config->alphas);
	tmt_patterns_free(&config->ranks);
	tmt_buffer_free(&config->parsed);
}

int tmt_lora_config_scale(const struct tmt_lora_config *config, struct tmt_span module,
			  uint64_t rank, double *out, struct tmt_error *err)
{
	double alpha = config->alpha, said = config->rank, found = (double)rank;
	TMT_TRY(tmt_patterns_find(&config->alphas, module, &alpha, err));
	TMT_TRY(tmt_patterns_find(&config->ranks, module, &said, err));
	if (said != 0 && said != found)
		return tmt_malformed(err, "its rank is %" PRIu64 ", but the config says %g", rank,
				     said);
	*out = alpha / (config->is_rank_stabilized ? sqrt(found) : found);
	return 0;
}

/* PEFT compares the ends of these paths as text, whether or not a dot comes before. */
static bool ends_with_item(struct tmt_span path, struct tmt_span item)
{
	struct tmt_span end;
	return tmt_cbor_text(item, &end) && end.len <= path.len &&
	       tmt_span_equal(tmt_span_after(path, path.len - end.len), end);
}

bool tmt_lora_config_saves(const struct tmt_lora_config *config, struct tmt_span name)
{
	TMT_FOR_CBOR_ITEMS(module, config->saved_modules)
		for (size_t len = 1; len < name.len; len++)
			if (name.bytes[len] == '.' &&
			    ends_with_item((struct tmt_span){ name.bytes, len }, module))
				return true;
	return false;
}

struct tmt_span tmt_lora_config_tokens(const struct tmt_lora_config *config, struct tmt_span module)
{
	struct tmt_span found = config->token_indices;
	if (tmt_cbor_kind(found) == TMT_CBOR_MAP)
		TMT_FOR_CBOR_PAIRS(key, value, config->token_indices)
			if (ends_with_item(module, key))
				found = value;
	return tmt_cbor_kind(found) == TMT_CBOR_ARRAY ? found : TMT_NO_SPAN;
}
