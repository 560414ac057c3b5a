#include "model/transform/dequantize.h"

#include "model/name.h"
#include "model/quantized/leftovers.h"
#include "model/transform/as_dtype.h"
#include "model/transform/scheme.h"

/* To add a scheme: write its describer in model/quantized, and give it a row here. scheme.c must
 * recognise its codes. */
static const struct method {
	const char *method; /* as quant_method spells it */
	const char *name;   /* which is within the names that scheme.c gives to its layers */
	tmt_layer_describer *describe;
	enum { PLAIN, NEEDS_NO_CONFIG, SCALES_ACTIVATIONS } trait;
} methods[] = {
	{ "fp8", "FP8", tmt_describe_fp8, SCALES_ACTIVATIONS },
	{ "mxfp8", "MXFP8", tmt_describe_fp8, SCALES_ACTIVATIONS },
	{ "fbgemm_fp8", "FP8", tmt_describe_fbgemm, SCALES_ACTIVATIONS },
	{ "compressed-tensors", "compressed-tensors", tmt_describe_compressed_tensors,
	  SCALES_ACTIVATIONS },
	{ "compressed_tensors", "compressed-tensors", tmt_describe_compressed_tensors,
	  SCALES_ACTIVATIONS },
	{ "mxfp4", "MXFP4", tmt_describe_mxfp4, NEEDS_NO_CONFIG },
	{ "bitsandbytes", "bitsandbytes", tmt_describe_bitsandbytes, NEEDS_NO_CONFIG },
	{ "gptq", "GPTQ", tmt_describe_gptq, PLAIN },
	{ "awq", "AWQ", tmt_describe_awq, PLAIN },
	{ "modelopt", "ModelOpt", tmt_describe_modelopt, SCALES_ACTIVATIONS },
	{ "modelopt_fp4", "ModelOpt", tmt_describe_modelopt, SCALES_ACTIVATIONS },
};

struct config {
	struct tmt_quantization quantization;
	const struct method *method; /* NULL if it names none that is known */
	bool was_used;
	struct config *next;
};

struct work {
	const struct tmt_transform_input *input;
	struct tmt_buffer members;
	struct config *configs;
	struct tmt_arena arena;
};

#define FOR_MEMBERS(member, work) TMT_FOR_ITEMS(struct tmt_layer_member, member, &(work)->members)

static void work_free(struct work *work)
{
	tmt_buffer_free(&work->members);
	tmt_arena_free(&work->arena);
}

static struct config *config_of(const struct tmt_layer_member *member)
{
	return TMT_CONTAINER_OF(member->config, struct config, quantization);
}

static int compare_members(const void *left, const void *right)
{
	const struct tmt_layer_member *a = left, *b = right;
	return tmt_span_compare(a->key, b->key) ?:
						  (a->tensor > b->tensor) - (a->tensor < b->tensor);
}

static bool lies_in(const struct work *work, const struct tmt_layer_member *member,
		    struct tmt_span folder)
{
	return member && (const char *)member < work->members.bytes + work->members.len &&
	       member->key.len >= folder.len &&
	       tmt_span_equal((struct tmt_span){ member->key.bytes, folder.len }, folder);
}

/* Gives the config in a folder to the tensors below it that have none nearer. */
static int read_config(struct work *work, struct tmt_span folder, bool looks_beside,
		       struct tmt_error *err)
{
	struct tmt_layer_member *member =
		(struct tmt_layer_member *)tmt_name_search(&work->members, sizeof(*member), folder);
	if (!lies_in(work, member, folder))
		return 0;
	struct config *config = tmt_arena_alloc(&work->arena, 1, sizeof(*config));
	if (!config)
		return tmt_fail_memory(err);
	TMT_TRY(tmt_quantization_read(work->input, folder, looks_beside, &work->arena,
				      &config->quantization, err));
	TMT_FOR_ARRAY(row, methods)
		if (tmt_span_is(config->quantization.method, row->method))
			config->method = row;
	config->next = work->configs;
	work->configs = config;
	for (; lies_in(work, member, folder); member++)
		if (!member->config || member->config->folder.len < folder.len)
			member->config = &config->quantization;
	return 0;
}

static int read_configs(struct work *work, struct tmt_error *err)
{
	struct tmt_model *model = work->input->model;
	bool has_layers = false;
	TMT_FOR_TENSORS(tensor, model) {
		has_layers |= tensor->scheme != NULL;
		tmt_buffer_add(&work->members,
			       &(struct tmt_layer_member){ .key = tensor->key, .tensor = tensor },
			       sizeof(struct tmt_layer_member));
	}
	TMT_TRY(tmt_buffer_check(&work->members, err));
	tmt_buffer_sort(&work->members, sizeof(struct tmt_layer_member), compare_members);
	TMT_TRY(read_config(work, TMT_SPAN(""), has_layers, err));
	TMT_FOR_SIDE_FILES(file, model)
	if (tmt_span_ends(file->name, "/config.json"))
		TMT_TRY(read_config(work,
				    (struct tmt_span){ file->name.bytes,
						       file->name.len - strlen("config.json") },
				    false, err));
	return 0;
}

static const struct tmt_dtype *dtype_for(const struct work *work,
					 const struct tmt_layer_member *member)
{
	return work->input->options->dtype ?: member->config->dtype ?: tmt_dtype_of("bf16");
}

/* Returns 1 for a scheme that no config could help with. */
static int describe(struct tmt_layer *layer, const struct method *method, struct tmt_error *err)
{
	const char *name = tmt_scheme_name(layer->codes->scheme);
	bool could_be_known = false;
	TMT_FOR_ARRAY(row, methods) {
		could_be_known |= strstr(name, row->name) != NULL;
		if (row->trait == NEEDS_NO_CONFIG && !layer->config->method.bytes &&
		    strcmp(name, row->name) == 0)
			method = row;
	}
	if (layer->config->fault && (method || could_be_known))
		return tmt_layer_refuse(err, "%s", layer->config->fault);
	if (!method && layer->config->method.bytes)
		return tmt_layer_refuse(err, "its config's method '%s' is not supported",
					TMT_SHOW(layer->config->method));
	if (!method)
		return could_be_known ? tmt_layer_refuse(err, TMT_CONFIG_IS_MISSING) : 1;
	TMT_TRY(method->describe(layer, err));
	return tmt_leftovers_finish_layer(layer, err);
}

/* `err` has the cause. */
static int mark_refused(const struct tmt_layer *layer, struct tmt_tensor *codes,
			const struct method *method, struct tmt_error *err)
{
	const char *name = tmt_scheme_name(codes->scheme);
	struct tmt_error cause = *err;
	TMT_BUFFER(both);
	if (method && !strstr(name, method->name))
		tmt_buffer_printf(&both, "%s (its config says %s)", name, method->name);
	TMT_TRY(tmt_scheme_set_cause(codes, both.len ? tmt_buffer_string(&both) : name, cause.text,
				     &layer->input->model->arena, err));
	/* Or only=*.weight would leave the layer out in silence. */
	bool takes_dense_name = layer->dense_ending && layer->input->options->only.len > 0;
	return takes_dense_name ? tmt_layer_dense_key(layer, &codes->name, err) : 0;
}

static int dequantize_layer(struct work *work, struct tmt_layer_member *member,
			    struct tmt_error *err)
{
	struct config *config = config_of(member);
	struct tmt_layer layer = { .input = work->input,
				   .members = &work->members,
				   .config = member->config,
				   .codes = member->tensor };
	int rc = describe(&layer, config->method, err);
	if (rc != 0)
		return rc == -ENOTSUP ? mark_refused(&layer, member->tensor, config->method, err) :
		       rc < 0	      ? rc :
					0;
	config->was_used = true;
	return tmt_layer_build(&layer, dtype_for(work, member), member->tensor, err);
}

static int settle_leftover(struct work *work, struct tmt_layer_member *member,
			   struct tmt_error *err)
{
	const struct method *method = config_of(member)->method;
	struct tmt_tensor *tensor = member->tensor;
	if (tensor->scheme || tensor->follows_dtype || !member->config->method.bytes)
		return 0;
	member->is_dropped = method && method->trait == SCALES_ACTIVATIONS &&
			     tmt_leftover_is_for_activations(tensor);
	const char *cause = tmt_leftover_objection(&work->members, member, method);
	return cause ? tmt_scheme_set_cause(
			       tensor, method ? method->name : TMT_SHOW(member->config->method),
			       cause, &work->input->model->arena, err) :
		       0;
}

static int dequantize_all(struct work *work, struct tmt_error *err)
{
	const struct tmt_transform_input *input = work->input;
	FOR_MEMBERS(member, work)
	{
		struct tmt_tensor *tensor = member->tensor;
		int rc = 0;
		if (tensor->scheme && tensor->scheme_role == TMT_SCHEME_CODES &&
		    !member->is_dropped)
			TMT_TRY(dequantize_layer(work, member, err));
		else if (tmt_tensor_is_quantized(tensor))
			rc = tmt_tensor_cast(tensor, dtype_for(work, member), input->verify,
					     &input->model->arena, err);
		TMT_TRY(rc == -ENOTSUP ? 0 : rc);
	}
	FOR_MEMBERS(member, work)
	if (!member->is_dropped)
		TMT_TRY(settle_leftover(work, member, err));
	return 0;
}

static int remove_dropped(struct work *work, struct tmt_error *err)
{
	struct tmt_model *model = work->input->model;
	bool *is_dropped = tmt_arena_alloc(&work->arena, tmt_model_count(model), sizeof(bool));
	if (!is_dropped)
		return tmt_fail_memory(err);
	FOR_MEMBERS(member, work)
	is_dropped[member->tensor - tmt_model_at(model, 0)] = member->is_dropped;
	size_t kept = 0;
	TMT_FOR_TENSORS(tensor, model)
		if (!*is_dropped++)
			*tmt_model_at(model, kept++) = *tensor;
	model->tensors.len = kept * sizeof(struct tmt_tensor);
	return 0;
}

static int apply(const struct tmt_transform_input *input, void *state, struct tmt_error *err)
{
	if ((!input->options->dtype && !input->options->is_dtype_auto) ||
	    tmt_model_count(input->model) == 0)
		return 0;
	TMT_CLEANUP(work_free) struct work work = { .input = input };
	tmt_buffer_add_span(input->hidden, tmt_buffer_span(&input->model->tensors));
	TMT_TRY(read_configs(&work, err));
	TMT_TRY(dequantize_all(&work, err));
	for (const struct config *config = work.configs; config; config = config->next)
		if (config->method || config->was_used)
			TMT_TRY(tmt_quantization_remove(input, &config->quantization, err));
	return remove_dropped(&work, err);
}

const struct tmt_transform tmt_transform_dequantize = { .apply = apply };
