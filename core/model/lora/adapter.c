#include "model/lora/adapter.h"

#include "model/side_file.h"

#define PREFIX "base_model.model."
enum { MAX_KEY = 1000 };

static const struct {
	const char *suffix;
	enum tmt_lora_role role;
} suffixes[] = {
	{ "lora_A.weight", TMT_LORA_A },
	{ "lora_B.weight", TMT_LORA_B },
	{ "lora_embedding_A", TMT_LORA_EMBEDDING_A },
	{ "lora_embedding_B", TMT_LORA_EMBEDDING_B },
	{ "lora_B.bias", TMT_LORA_BIAS },
	{ "lora_magnitude_vector", TMT_LORA_MAGNITUDE },
	{ "lora_magnitude_vector.weight", TMT_LORA_MAGNITUDE },
	{ "trainable_tokens_delta", TMT_LORA_TOKENS },
};

struct key {
	struct tmt_span name;
	enum tmt_lora_role role;
	bool is_wrapped; /* spelled with "modules_to_save", as PEFT does for some biases */
	const struct tmt_tensor *tensor;
};

static struct tmt_span next_component(struct tmt_span *rest)
{
	const char *dot = memchr(rest->bytes, '.', rest->len);
	struct tmt_span component = { rest->bytes, dot ? (size_t)(dot - rest->bytes) : rest->len };
	*rest = tmt_span_after(*rest, component.len + (dot != NULL));
	return component;
}

static void add_component(struct tmt_buffer *path, struct tmt_span component)
{
	if (path->len > 0)
		tmt_buffer_add_byte(path, '.');
	tmt_buffer_add_span(path, component);
}

/* Splits a key into the path in the base and PEFT's own suffix, without the wrappers and the
 * adapter's usual name. False for the frozen twin of a saved module, which the model never uses. */
static bool split_key(struct key *key, struct tmt_buffer *path, struct tmt_buffer *suffix)
{
	struct tmt_span rest = key->tensor->key;
	if (tmt_span_starts(rest, PREFIX))
		rest = tmt_span_after(rest, strlen(PREFIX));
	while (rest.len > 0) {
		struct tmt_span component = next_component(&rest);
		if (tmt_span_is(component, "original_module"))
			return false;
		if (tmt_span_is(component, "default") && (suffix->len > 0 || key->is_wrapped))
			continue;
		if (suffix->len > 0 || tmt_span_starts(component, "lora_") ||
		    tmt_span_starts(component, "trainable_tokens_"))
			add_component(suffix, component);
		else if (tmt_span_is(component, "modules_to_save"))
			key->is_wrapped = true;
		else if (!tmt_span_is(component, "base_layer") &&
			 !tmt_span_is(component, "token_adapter"))
			add_component(path, component);
	}
	return true;
}

static int add_key(struct tmt_lora_adapter *adapter, const struct tmt_tensor *tensor,
		   struct tmt_buffer *keys, struct tmt_error *err)
{
	TMT_BUFFER(path);
	TMT_BUFFER(suffix);
	struct key key = { .role = TMT_LORA_ROLES, .tensor = tensor };
	struct tmt_span fault = tmt_tensor_fault(tensor);
	if (fault.bytes)
		return tmt_malformed(err, "%.*s", (int)fault.len, fault.bytes);
	if (tensor->key.len > MAX_KEY)
		return tmt_malformed(err, "its name is too long");
	if (!split_key(&key, &path, &suffix))
		return 0;
	TMT_FOR_ARRAY(row, suffixes)
		if (tmt_span_is(tmt_buffer_span(&suffix), row->suffix))
			key.role = row->role;
	if (suffix.len > 0)
		add_component(&path, tmt_span_of(key.role == TMT_LORA_BIAS ? "bias" : "weight"));
	else if (key.is_wrapped || tmt_lora_config_saves(&adapter->config, tmt_buffer_span(&path)))
		key.role = TMT_LORA_COPY;
	else
		key.role = TMT_LORA_WHOLE;
	key.name = tmt_arena_copy(&adapter->arena, tmt_buffer_span(&path));
	tmt_buffer_add(keys, &key, sizeof(key));
	if (path.failed || suffix.failed || !key.name.bytes || keys->failed)
		return tmt_fail_memory(err);
	return key.role < TMT_LORA_ROLES ?
		       0 :
		       tmt_fail(err, ENOTSUP,
				"it belongs to a variant of LoRA that is not supported");
}

static int compare_keys(const void *left, const void *right)
{
	const struct key *a = left, *b = right;
	return tmt_span_compare_natural(a->name, b->name) ?:
		       tmt_span_compare(a->name, b->name) ?:
		       tmt_order(a->role, b->role)	  ?:
							    a->is_wrapped - b->is_wrapped;
}

static int group_keys(struct tmt_lora_adapter *adapter, struct tmt_buffer *keys,
		      struct tmt_error *err)
{
	struct tmt_lora_change *change = NULL;
	tmt_buffer_sort(keys, sizeof(struct key), compare_keys);
	TMT_FOR_ITEMS(const struct key, key, keys) {
		if (change && compare_keys(key - 1, key) == 0)
			return tmt_malformed(err, "'%s' and '%s' stand for the same tensor",
					     TMT_SHOW(key[-1].tensor->key),
					     TMT_SHOW(key->tensor->key));
		if (!change || !tmt_span_equal(change->name, key->name)) {
			if (!(change = tmt_buffer_extend(&adapter->changes, sizeof(*change))))
				return tmt_fail_memory(err);
			const char *dot = memrchr(key->name.bytes, '.', key->name.len);
			*change = (struct tmt_lora_change){
				.name = key->name,
				.module = { key->name.bytes,
					    dot ? (size_t)(dot - key->name.bytes) : 0 },
			};
		}
		change->tensors[key->role] = key->tensor;
	}
	return change ? 0 : tmt_malformed(err, "it has no tensors");
}

static int check_change(const struct tmt_lora_config *config, const struct tmt_lora_change *change,
			struct tmt_error *err)
{
	const struct tmt_tensor *const *has = change->tensors;
	if (!has[TMT_LORA_A] != !has[TMT_LORA_B] ||
	    !has[TMT_LORA_EMBEDDING_A] != !has[TMT_LORA_EMBEDDING_B])
		return tmt_malformed(err, "its factor %s is missing",
				     tmt_lora_a(change) ? "B" : "A");
	if (!!has[TMT_LORA_A] + !!has[TMT_LORA_EMBEDDING_A] + !!has[TMT_LORA_TOKENS] > 1)
		return tmt_malformed(err, "it is adapted in two ways");
	if (has[TMT_LORA_MAGNITUDE] && !tmt_lora_a(change))
		return tmt_malformed(err, "its factors are missing");
	if (tmt_lora_a(change) && config->has_magnitudes != !!has[TMT_LORA_MAGNITUDE])
		return tmt_malformed(err, config->has_magnitudes ?
						  "'use_dora' is set, but it has no magnitudes" :
						  "it has magnitudes, but 'use_dora' is not set");
	if (has[TMT_LORA_BIAS] && !config->has_biases)
		return tmt_malformed(err, "its factor B has a bias, but 'lora_bias' is not set");
	return 0;
}

int tmt_lora_adapter_read(struct tmt_span config, const struct tmt_model *weights,
			  struct tmt_lora_adapter *out, struct tmt_error *err)
{
	int rc = tmt_lora_config_read(config, &out->config, err);
	if (rc < 0)
		return tmt_fail_in(err, rc, "adapter_config.json");
	TMT_FOR_SKIPPED(entry, weights)
		return tmt_malformed(err, "'%s' cannot be read: %s", TMT_SHOW(entry->name),
				     entry->why);
	TMT_BUFFER(keys);
	TMT_FOR_TENSORS(tensor, weights)
		if (!tmt_tensor_is_side_file(tensor) && (rc = add_key(out, tensor, &keys, err)) < 0)
			return tmt_fail_in(err, rc, "tensor '%s'", TMT_SHOW(tensor->key));
	TMT_TRY(group_keys(out, &keys, err));
	TMT_FOR_CHANGES(change, out)
	{
		if ((rc = check_change(&out->config, change, err)) < 0)
			return tmt_lora_fail_in(err, rc, change);
	}
	return 0;
}

void tmt_lora_adapter_free(struct tmt_lora_adapter *adapter)
{
	tmt_lora_config_free(&adapter->config);
	tmt_buffer_free(&adapter->changes);
	tmt_arena_free(&adapter->arena);
}
