#include "format/gguf/limits.h"

#include "format/gguf/types.h"
#include "model/attributes.h"

static bool has_long_name(const struct tmt_tensor *tensor)
{
	return tensor->name.len >= 64;
}

static bool has_nul_in_name(const struct tmt_tensor *tensor)
{
	return tmt_span_has(tensor->name, '\0');
}

static bool has_high_rank(const struct tmt_tensor *tensor)
{
	return tensor->rank > 4;
}

/* ggml divides by each dimension but the last, and keeps them all in signed numbers. */
static bool has_bad_dimension(const struct tmt_tensor *tensor)
{
	for (size_t i = 0; i < tensor->rank; i++)
		if (tensor->shape[i] >= INT64_MAX ||
		    (tensor->shape[i] == 0 && i + 1 < tensor->rank))
			return true;
	return false;
}

static bool has_bad_alignment(const struct tmt_model *model)
{
	struct tmt_span value = tmt_cbor_get(model->attributes, "general.alignment");
	struct tmt_span type = tmt_cbor_get(tmt_model_attribute_types(model), "general.alignment");
	uint64_t alignment;
	return value.bytes && (!tmt_cbor_uint(value, &alignment) || alignment & (alignment - 1) ||
			       (type.bytes && !tmt_cbor_text_is(type, "u32")));
}

static bool has_empty_key(const struct tmt_model *model)
{
	return tmt_attributes_get(model->attributes, TMT_SPAN("")).bytes;
}

static bool has_nested_array(const struct tmt_model *model)
{
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(model->attributes);
	for (struct tmt_span key, value; tmt_attributes_next(&cursor, &key, &value);)
		if (tmt_gguf_is_nested(value))
			return true;
	return false;
}

enum { NESTED_ARRAY };

/* A limit's index is its bit in a tensor's `gguf_faults`. */
static const struct limit {
	bool (*tensor_breaks)(const struct tmt_tensor *tensor);
	bool (*metadata_breaks)(const struct tmt_model *model);
	const char *cause;
} limits[] = {
	[NESTED_ARRAY] = { NULL, has_nested_array, "an array of arrays: ggml cannot open it" },
	{ has_long_name, NULL, "ggml opens only names of up to 63 bytes" },
	{ has_nul_in_name, NULL, "ggml cuts a name at its first NUL" },
	{ has_high_rank, NULL, "ggml opens only tensors of up to 4 dimensions" },
	{ has_bad_dimension, NULL, "ggml cannot open an empty tensor of this shape" },
	{ NULL, has_bad_alignment,
	  "the attribute 'general.alignment': ggml needs a power of two, of type u32" },
	{ NULL, has_empty_key, "an attribute without a name: ggml cannot open it" },
};

static_assert(TMT_COUNT(limits) <= 8, "gguf_faults has a bit for each limit");

/* The limits that a tensor breaks, or with NULL, that the model's metadata breaks. */
static unsigned faults_of(const struct tmt_model *model, const struct tmt_tensor *tensor)
{
	unsigned faults = 0;
	for (size_t i = 0; i < TMT_COUNT(limits); i++)
		if (tensor ? limits[i].tensor_breaks && limits[i].tensor_breaks(tensor) :
			     limits[i].metadata_breaks && limits[i].metadata_breaks(model))
			faults |= 1U << i;
	return faults;
}

void tmt_gguf_record_faults(struct tmt_model *model)
{
	unsigned of_file = faults_of(model, NULL);
	for (size_t i = 0; i < tmt_model_count(model); i++) {
		struct tmt_tensor *tensor = tmt_model_at(model, i);
		tensor->gguf_faults = (uint8_t)(of_file | faults_of(model, tensor));
	}
}

static unsigned faults_of_source(const struct tmt_model *model)
{
	/* A GGUF file without tensors has nowhere to record its faults. */
	if (tmt_model_count(model) == 0 && strcmp(model->format, TMT_GGUF_NAME) == 0)
		return UINT8_MAX;
	unsigned faults = 0;
	for (size_t i = 0; i < tmt_model_count(model); i++)
		faults |= tmt_model_at(model, i)->gguf_faults;
	return faults;
}

bool tmt_gguf_may_nest_arrays(const struct tmt_model *model)
{
	return faults_of_source(model) & 1U << NESTED_ARRAY;
}

int tmt_gguf_check_limits(const struct tmt_model *model, struct tmt_error *err)
{
	unsigned new_in_metadata = faults_of(model, NULL) & ~faults_of_source(model);
	for (size_t i = 0; i < tmt_model_count(model); i++) {
		const struct tmt_tensor *tensor = tmt_model_at(model, i);
		unsigned new = faults_of(model, tensor) & ~tensor->gguf_faults;
		if (new)
			return tmt_fail(err, ENOTSUP, "gguf cannot hold tensor '%s': %s",
					TMT_SHOW(tensor->name), limits[__builtin_ctz(new)].cause);
	}
	if (new_in_metadata)
		return tmt_fail(err, ENOTSUP, "gguf cannot hold %s",
				limits[__builtin_ctz(new_in_metadata)].cause);
	return 0;
}
