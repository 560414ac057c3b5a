#include "model/quantized/leftovers.h"

#include "model/name.h"

static bool is_one_of(struct tmt_span name, const char *const *names)
{
	while (*names && !tmt_span_is(name, *names))
		names++;
	return *names;
}

static bool contains_one_of(struct tmt_span name, const char *const *words)
{
	while (*words && !memmem(name.bytes, name.len, *words, strlen(*words)))
		words++;
	return *words;
}

#define FOR_INPUTS "input_scale", "input_zero_point", "input_global_scale"
#define FOR_ATTENTION                                                                              \
	"k_scale", "v_scale", "q_scale", "kv_scale", "prob_scale", "k_zero_point", "v_zero_point", \
		"q_zero_point"
#define FOR_LAYERS                                                                                 \
	"output_scale", "output_zero_point", "output_global_scale", "activation_scale",            \
		"act_scale", "input_scale_ub", "qscale_act", "scale_input", "k_bias", "v_bias"

enum verdict { KEEP, DROP, REFUSE };

/* `rest` is what follows the layer's stem in a key. */
static enum verdict judge(struct tmt_span stem, struct tmt_span rest)
{
	bool starts_word = tmt_span_starts(rest, ".") || tmt_span_starts(rest, "_");
	if (rest.len == 0)
		return REFUSE;
	if (!starts_word && stem.len > 0 && !strchr("./_", stem.bytes[stem.len - 1]))
		return KEEP;
	rest = tmt_span_after(rest, starts_word);
	if (is_one_of(rest, TMT_WORDS(FOR_INPUTS, FOR_ATTENTION, FOR_LAYERS)))
		return DROP;
	if (tmt_span_starts(rest, "weight"))
		return REFUSE;
	bool is_of_another_module = tmt_span_has(rest, '.') || tmt_span_has(rest, '/');
	return !is_of_another_module && contains_one_of(rest, TMT_WORDS("scale", "zero", "quant",
									"idx", "perm")) ?
		       REFUSE :
		       KEEP;
}

static bool has_stem(struct tmt_span key, struct tmt_span stem)
{
	return key.len >= stem.len &&
	       tmt_span_equal((struct tmt_span){ key.bytes, stem.len }, stem);
}

static enum verdict judge_member(const struct tmt_layer *layer,
				 const struct tmt_layer_member *member)
{
	for (size_t i = 0; i < layer->taken_count; i++)
		if (layer->taken[i] == member)
			return DROP;
	/* A second tensor under a key that the layer uses is refused too. */
	for (size_t i = 0; i < layer->taken_count; i++)
		if (tmt_span_equal(layer->taken[i]->key, member->key))
			return REFUSE;
	if (tmt_span_equal(member->key, layer->codes->key))
		return member->tensor == layer->codes ? KEEP : REFUSE;
	return judge(layer->stem, tmt_span_after(member->key, layer->stem.len));
}

int tmt_leftovers_finish_layer(const struct tmt_layer *layer, struct tmt_error *err)
{
	struct tmt_layer_member *first = (struct tmt_layer_member *)tmt_name_search(
					layer->members, sizeof(*first), layer->stem),
				*end = first;
	size_t count = TMT_ITEM_COUNT(layer->members, struct tmt_layer_member);
	for (; end < TMT_ITEMS(layer->members, struct tmt_layer_member) + count &&
	       has_stem(end->key, layer->stem);
	     end++)
		if (judge_member(layer, end) == REFUSE)
			return tmt_layer_refuse(err, "it also has '%s', whose effect is not known",
						TMT_SHOW(end->key));
	for (; first < end; first++)
		first->is_dropped |= judge_member(layer, first) == DROP;
	return 0;
}

bool tmt_leftover_is_for_activations(const struct tmt_tensor *tensor)
{
	/* There is one in all, or one for each head. A vector of such a name is a parameter. */
	if (tensor->rank != 3 && tmt_shape_product(tensor->shape, tensor->rank) != 1)
		return false;
	struct tmt_span key = tensor->key;
	const char *dot = key.len > 0 ? memrchr(key.bytes, '.', key.len) : NULL;
	if (!dot)
		return false;
	struct tmt_span module = { key.bytes, (size_t)(dot - key.bytes) },
			name = tmt_span_after(key, module.len + 1);
	return is_one_of(name, TMT_WORDS(FOR_INPUTS)) ||
	       (is_one_of(name, TMT_WORDS(FOR_ATTENTION)) &&
		contains_one_of(module, TMT_WORDS("attn", "attention")));
}

static bool has_scale(const struct tmt_buffer *members, struct tmt_span key)
{
	TMT_BUFFER(scale);
	tmt_buffer_add_span(&scale, key);
	tmt_buffer_add_string(&scale, "_scale");
	const struct tmt_layer_member *found =
		tmt_name_search(members, sizeof(*found), tmt_buffer_span(&scale));
	return found && has_stem(found->key, tmt_buffer_span(&scale));
}

static bool is_integer_matrix(const struct tmt_tensor *tensor)
{
	size_t long_axes = 0;
	for (size_t axis = 0; axis < tensor->rank; axis++)
		long_axes += tensor->shape[axis] > 1;
	return long_axes >= 2 && tmt_tensor_is_file(tensor) &&
	       strchr("iu", tensor->parts->dtype->name[0]);
}

const char *tmt_leftover_objection(const struct tmt_buffer *members,
				   const struct tmt_layer_member *member, bool is_known)
{
	struct tmt_span key = member->key;
	if (!is_known)
		return is_integer_matrix(member->tensor) ? "that method is not supported" : NULL;
	if (tmt_span_ends(key, ".weight") && has_scale(members, key))
		return "it has a scale but is not stored as codes, so it may be quantized only as "
		       "the model runs";
	if (tmt_span_ends(key, ".scales") && tmt_span_is(member->config->method, "awq"))
		return "it divides an activation, which the dense model would not do";
	if (tmt_span_ends(key, "_scales") && tmt_span_is(member->config->method, "mxfp4"))
		return "its blocks are missing, or are not bytes";
	return NULL;
}
