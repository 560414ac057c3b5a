#include "format/gguf/limits.h"

#include "format/gguf/types.h"
#include "model/attributes.h"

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

static bool has_nested_array(const struct tmt_model *model)
{
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(model->attributes);
	for (struct tmt_span key, value; tmt_attributes_next(&cursor, &key, &value);)
		if (tmt_gguf_is_nested(value))
			return true;
	return false;
}

/* Each limit's bit in a tensor's `gguf_faults`. */
enum { NESTED_ARRAY, LONG_NAME, NUL_IN_NAME, HIGH_RANK, BAD_DIMENSION, BAD_ALIGNMENT, EMPTY_KEY };

static const char *const causes[] = {
	[NESTED_ARRAY] = "an array of arrays: ggml cannot open it",
	[LONG_NAME] = "ggml opens only names of up to 63 bytes",
	[NUL_IN_NAME] = "ggml cuts a name at its first NUL",
	[HIGH_RANK] = "ggml opens only tensors of up to 4 dimensions",
	[BAD_DIMENSION] = "ggml cannot open an empty tensor of this shape",
	[BAD_ALIGNMENT] =
		"the attribute 'general.alignment': ggml needs a power of two, of type u32",
	[EMPTY_KEY] = "an attribute without a name: ggml cannot open it",
};
static_assert(TMT_COUNT(causes) <= 8, "gguf_faults has a bit for each limit");

static unsigned faults_of_tensor(const struct tmt_tensor *tensor)
{
	return (unsigned)((tensor->name.len >= 64) << LONG_NAME |
			  tmt_span_has(tensor->name, '\0') << NUL_IN_NAME |
			  (tensor->rank > 4) << HIGH_RANK |
			  has_bad_dimension(tensor) << BAD_DIMENSION);
}

static unsigned faults_of_metadata(const struct tmt_model *model)
{
	bool has_empty_key = tmt_attributes_get(model->attributes, TMT_SPAN("")).bytes;
	return (unsigned)(has_nested_array(model) << NESTED_ARRAY |
			  has_bad_alignment(model) << BAD_ALIGNMENT | has_empty_key << EMPTY_KEY);
}

void tmt_gguf_record_faults(struct tmt_model *model)
{
	unsigned of_file = faults_of_metadata(model);
	TMT_FOR_TENSORS(tensor, model)
		tensor->gguf_faults = (uint8_t)(of_file | faults_of_tensor(tensor));
}

static unsigned faults_of_source(const struct tmt_model *model)
{
	/* A GGUF file without tensors has nowhere to record its faults. */
	if (tmt_model_count(model) == 0 && strcmp(model->format, TMT_GGUF_NAME) == 0)
		return UINT8_MAX;
	unsigned faults = 0;
	TMT_FOR_TENSORS(tensor, model)
		faults |= tensor->gguf_faults;
	return faults;
}

bool tmt_gguf_may_nest_arrays(const struct tmt_model *model)
{
	return faults_of_source(model) & 1U << NESTED_ARRAY;
}

int tmt_gguf_check_limits(const struct tmt_model *model, struct tmt_error *err)
{
	unsigned new_in_metadata = faults_of_metadata(model) & ~faults_of_source(model);
	TMT_FOR_TENSORS(tensor, model) {
		unsigned new = faults_of_tensor(tensor) & ~tensor->gguf_faults;
		if (new)
			return tmt_fail(err, ENOTSUP, "gguf cannot hold tensor '%s': %s",
					TMT_SHOW(tensor->name), causes[__builtin_ctz(new)]);
	}
	if (new_in_metadata)
		return tmt_fail(err, ENOTSUP, "gguf cannot hold %s",
				causes[__builtin_ctz(new_in_metadata)]);
	return 0;
}
