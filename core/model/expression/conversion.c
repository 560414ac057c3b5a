#include "model/expression/conversion.h"

#include "stream/ahead.h"

struct conversion_data {
	tmt_conversion_opener *open;
	const void *parameters;
	struct tmt_span tensor_name;
};

int tmt_conversion_add_input(struct tmt_conversion *conversion, struct tmt_numbers *numbers,
			     const char *name, const char *as, uint64_t count,
			     struct tmt_error *err)
{
	const struct tmt_part *part = tmt_tensor_part(conversion->tensor, name);
	if (!part)
		return tmt_malformed(err, "it has no part '%s'", name);
	const struct tmt_dtype *dtype = as ? tmt_dtype_named(tmt_span_of(as)) : part->dtype;
	uint64_t size;
	numbers->type = tmt_number_type_named(dtype->name);
	if (part->foreign_type.bytes || !numbers->type)
		return tmt_malformed(err, "its type %s cannot be read as real numbers",
				     TMT_SHOW(tmt_part_type_name(part)));
	if (!tmt_dtype_size(dtype, count, &size) || size != part->size)
		return tmt_malformed(err, "its part '%s' does not hold %" PRIu64 " of %s", name,
				     count, dtype->name);
	assert(conversion->input_count < TMT_COUNT(conversion->inputs));
	conversion->inputs[conversion->input_count++] = part;
	return 0;
}

static int open_conversion(struct tmt_runtime *runtime, const struct tmt_part *part,
			   struct tmt_stream **out, struct tmt_error *err)
{
	const struct tmt_expression *expression = part->expression;
	const struct conversion_data *data = expression->data;
	struct tmt_values_spec spec = { tmt_number_type_named(part->dtype->name),
					tmt_part_count(part), data->tensor_name };
	struct tmt_stream *inputs[TMT_CONVERSION_INPUTS] = { 0 };
	int rc = 0;
	for (size_t i = 0; i < expression->input_count && rc == 0; i++)
		rc = tmt_part_open(runtime, expression->inputs[i], &inputs[i], err);
	TMT_AUTOSTREAM struct tmt_stream *values = NULL;
	if (rc == 0)
		rc = data->open(data->parameters, inputs, spec, &values, err);
	for (size_t i = 0; i < expression->input_count; i++)
		tmt_stream_unref(inputs[i]);
	return rc < 0 ? rc : tmt_ahead_open(values, out, err);
}

int tmt_conversion_finish(struct tmt_conversion *conversion, tmt_conversion_opener *open,
			  const void *parameters, size_t size, struct tmt_error *err)
{
	struct tmt_arena *arena = conversion->arena;
	if (!arena)
		return 0;
	struct conversion_data data = { open, tmt_arena_dup(arena, parameters, size),
					conversion->tensor->name };
	struct tmt_expression expression = { open_conversion, &data, conversion->inputs,
					     .input_count = conversion->input_count };
	conversion->result = tmt_expression_copy(arena, expression, sizeof(data));
	return data.parameters && conversion->result ? 0 : tmt_fail_memory(err);
}

bool tmt_part_is_conversion(const struct tmt_part *part)
{
	return part->expression && part->expression->open == open_conversion;
}

struct tmt_part tmt_part_converted(const struct tmt_part *conversion, const struct tmt_dtype *dtype)
{
	assert(tmt_part_is_conversion(conversion));
	struct tmt_part part = *conversion;
	part.dtype = dtype;
	part.size = tmt_part_count(conversion) * (dtype->bits / 8);
	return part;
}
