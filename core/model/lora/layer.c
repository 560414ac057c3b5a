#include "model/lora/layer.h"

#include "model/expression/conversion.h"
#include "model/lora/tensors.h"

#include <float.h>
#include <math.h>

/* The models that have transformers' Conv1D, which stores its weight transposed, and its names. */
static const char *const conv1d_models[] = { "gpt2", "openai-gpt", "imagegpt",
					     "decision_transformer", "clvp" };
static const char *const conv1d_names[] = { "c_attn", "q_attn", "c_proj", "c_fc" };

struct merger {
	struct tmt_lora_base *base;
	const struct tmt_lora_adapter *adapter;
	double scale;
	/* What the matrices that are not square show. */
	bool has_plain, has_transposed;
};

static struct tmt_tensor *weight_of(const struct merger *merger,
				    const struct tmt_lora_change *change)
{
	return tmt_model_at(merger->base->model, change->target);
}

/* A is [rank, inputs, KERNEL...] and B is [outputs, rank, 1...]. */
static bool fits(const struct tmt_lora_change *change, const struct tmt_tensor *weight,
		 bool is_transposed)
{
	const struct tmt_tensor *a = tmt_lora_a(change), *b = tmt_lora_b(change);
	size_t rank = weight->rank;
	if (rank < 2 || a->rank != rank || b->rank != rank || b->shape[1] != a->shape[0] ||
	    (is_transposed && rank > 2))
		return false;
	for (size_t i = 2; i < rank; i++)
		if (a->shape[i] != weight->shape[i] || b->shape[i] != 1)
			return false;
	return b->shape[0] == weight->shape[is_transposed] &&
	       a->shape[1] == weight->shape[!is_transposed];
}

static bool has_conv1d_name(struct tmt_span module)
{
	const char *dot = memrchr(module.bytes, '.', module.len);
	struct tmt_span last = tmt_span_after(module, dot ? (size_t)(dot + 1 - module.bytes) : 0);
	TMT_FOR_ARRAY(name, conv1d_names)
		if (tmt_span_is(last, *name))
			return true;
	return false;
}

/* A square matrix does not show it, and PEFT overwrites fan_in_fan_out at each layer that it
 * visits, so that flag is the last resort. */
static int judge_square(const struct merger *merger, const struct tmt_lora_change *change,
			bool *is_transposed, struct tmt_error *err)
{
	struct tmt_span type = tmt_lora_base_setting(merger->base, "model_type");
	*is_transposed = has_conv1d_name(change->module);
	TMT_FOR_ARRAY(model, conv1d_models)
		if (tmt_cbor_text_is(type, *model))
			return 0;
	/* c_attn joins queries, keys and values, and so has more outputs than inputs. */
	size_t index;
	if (*is_transposed &&
	    tmt_lora_base_count_ending(merger->base, TMT_SPAN("c_attn.weight"), 0, &index) > 0) {
		const struct tmt_tensor *joined = tmt_model_at(merger->base->model, index);
		if (joined->rank == 2 && joined->shape[0] != joined->shape[1]) {
			*is_transposed = joined->shape[1] > joined->shape[0];
			return 0;
		}
	}
	bool flag = merger->adapter->config.says_transposed;
	bool has_evidence = merger->has_transposed || *is_transposed || !type.bytes;
	*is_transposed = flag && !merger->has_plain && has_evidence;
	if (*is_transposed ||
	    (!merger->has_transposed && (!flag || (merger->has_plain && type.bytes))))
		return 0;
	return tmt_fail(
		err, ENOTSUP,
		"cannot tell whether its square weight is stored transposed: 'fan_in_fan_out' is "
		"%s, which the base does not bear out",
		flag ? "true" : "false");
}

static int orient(const struct merger *merger, const struct tmt_lora_change *change,
		  bool *is_transposed, struct tmt_error *err)
{
	const struct tmt_tensor *weight = weight_of(merger, change), *a = tmt_lora_a(change),
				*b = tmt_lora_b(change);
	bool may_be_plain = change->tensors[TMT_LORA_A] && fits(change, weight, false);
	*is_transposed = fits(change, weight, true);
	if (may_be_plain && *is_transposed)
		return judge_square(merger, change, is_transposed, err);
	if (may_be_plain || *is_transposed)
		return 0;
	bool is_grouped = a->rank > 2 && b->rank > 2 && b->shape[1] < a->shape[0];
	return tmt_malformed(err, "its factors %s and %s do not fit the base's %s: %s",
			     TMT_SHOW_SHAPE(a), TMT_SHOW_SHAPE(b), TMT_SHOW_SHAPE(weight),
			     is_grouped ? "a grouped convolution cannot be merged" :
					  "is the adapter for another model?");
}

static int scale_of(const struct merger *merger, const struct tmt_lora_change *change, float *out,
		    struct tmt_error *err)
{
	const struct tmt_tensor *a = tmt_lora_a(change);
	uint64_t rank = a->rank > 0 ? a->shape[0] : 0;
	double scale;
	if (rank == 0 || rank > TMT_MAX_LOW_RANK)
		return tmt_malformed(err, "its rank of %" PRIu64 " is not from 1 to %d", rank,
				     TMT_MAX_LOW_RANK);
	TMT_TRY(tmt_lora_config_scale(&merger->adapter->config, change->module, rank, &scale, err));
	scale *= merger->scale;
	if (!(fabs(scale) <= FLT_MAX))
		return tmt_malformed(err, "its scale of %g is too large", scale);
	*out = (float)scale;
	return 0;
}

static int merge_weight(const struct merger *merger, const struct tmt_lora_change *change,
			struct tmt_error *err)
{
	struct tmt_tensor *weight = weight_of(merger, change);
	const struct tmt_tensor *a = tmt_lora_a(change), *b = tmt_lora_b(change),
				*norms = change->tensors[TMT_LORA_MAGNITUDE];
	bool is_transposed;
	TMT_TRY(orient(merger, change, &is_transposed, err));
	struct tmt_low_rank update = {
		.rows = weight->shape[0],
		.columns = tmt_shape_product(weight->shape + 1, weight->rank - 1),
		.rank = a->shape[0],
		.is_left_transposed = !is_transposed,
		.is_right_transposed = is_transposed,
		.norms = !norms	       ? TMT_NO_NORMS :
			 is_transposed ? TMT_COLUMN_NORMS :
					 TMT_ROW_NORMS,
	};
	TMT_TRY(scale_of(merger, change, &update.scale, err));
	if (norms && tmt_shape_product(norms->shape, norms->rank) != b->shape[0])
		return tmt_malformed(err, "its magnitudes %s do not fit its %" PRIu64 " outputs",
				     TMT_SHOW_SHAPE(norms), b->shape[0]);
	if (update.norms == TMT_COLUMN_NORMS && update.columns > TMT_MAX_NORMED_COLUMNS)
		return tmt_fail(err, EFBIG, "it has too many outputs for DoRA");
	return tmt_lora_add_product(merger->base, weight, update, is_transposed ? a : b,
				    is_transposed ? b : a, norms, err);
}

/* The change of a module's bias comes just before that of its weight. */
static bool is_pair(const struct merger *merger, const struct tmt_lora_change *bias)
{
	const struct tmt_buffer *changes = &merger->adapter->changes;
	const struct tmt_lora_change *first = TMT_ITEMS(changes, struct tmt_lora_change);
	return bias + 1 < first + TMT_ITEM_COUNT(changes, struct tmt_lora_change) &&
	       bias->tensors[TMT_LORA_BIAS] && bias[1].tensors[TMT_LORA_A] &&
	       tmt_span_equal(bias->module, bias[1].module);
}

static int merge_bias(const struct merger *merger, const struct tmt_lora_change *change,
		      struct tmt_error *err)
{
	struct tmt_tensor *bias = weight_of(merger, change);
	const struct tmt_tensor *added = change->tensors[TMT_LORA_BIAS];
	float scale;
	if (!is_pair(merger, change))
		return tmt_malformed(err, "its factors are missing");
	if (bias->rank != 1 || added->rank != 1 || bias->shape[0] != added->shape[0])
		return tmt_malformed(err, "its bias %s does not fit the base's %s",
				     TMT_SHOW_SHAPE(added), TMT_SHOW_SHAPE(bias));
	TMT_TRY(scale_of(merger, change + 1, &scale, err));
	return tmt_lora_add_vector(merger->base, bias, added, scale, err);
}

int tmt_lora_merge_layers(struct tmt_lora_base *base, const struct tmt_lora_adapter *adapter,
			  double scale, struct tmt_error *err)
{
	struct merger merger = { .base = base, .adapter = adapter, .scale = scale };
	TMT_FOR_CHANGES(change, adapter)
	{
		if (!change->tensors[TMT_LORA_A])
			continue;
		bool is_plain = fits(change, weight_of(&merger, change), false),
		     is_transposed = fits(change, weight_of(&merger, change), true);
		merger.has_plain |= is_plain && !is_transposed;
		merger.has_transposed |= is_transposed && !is_plain;
	}
	bool follows_bias = false;
	TMT_FOR_CHANGES(change, adapter)
	{
		int rc = 0;
		if (change->tensors[TMT_LORA_BIAS])
			rc = merge_bias(&merger, change, err);
		else if (change->tensors[TMT_LORA_A] && adapter->config.has_biases && !follows_bias)
			rc = tmt_malformed(err, "'lora_bias' is set, but its factor B has no bias");
		else if (tmt_lora_a(change))
			rc = merge_weight(&merger, change, err);
		if (rc < 0)
			return tmt_lora_fail_in(err, rc, change);
		follows_bias = change->tensors[TMT_LORA_BIAS];
	}
	return 0;
}
