#include "model/expression/scaled.h"

#include "stream/layout/transpose.h"

struct parameters {
	struct tmt_scaled how;
	bool has_input[TMT_SCALED_INPUTS];
	uint64_t transposed_rows; /* of the result, or 0 */
};

static int open_scaled(const void *context, struct tmt_stream *const *inputs,
		       struct tmt_values_spec spec, struct tmt_stream **out, struct tmt_error *err)
{
	const struct parameters *parameters = context;
	struct tmt_stream *by_role[TMT_SCALED_INPUTS];
	for (size_t role = 0; role < TMT_SCALED_INPUTS; role++)
		by_role[role] = parameters->has_input[role] ? *inputs++ : NULL;
	uint64_t rows = parameters->transposed_rows;
	if (rows == 0)
		return tmt_scaled_open(&parameters->how, by_role, spec, out, err);
	TMT_AUTOSTREAM struct tmt_stream *values = NULL;
	TMT_TRY(tmt_scaled_open(&parameters->how, by_role, spec, &values, err));
	return tmt_transpose_open(values, spec.count / rows, rows, spec.type->bits / 8, out, err);
}

int tmt_convert_scaled(struct tmt_conversion *conversion, const struct tmt_scaled *how,
		       const struct tmt_part *const *inputs, bool transposes, struct tmt_error *err)
{
	struct parameters parameters = { .how = *how };
	parameters.transposed_rows = transposes ? conversion->tensor->shape[0] : 0;
	for (size_t role = 0; role < TMT_SCALED_INPUTS; role++)
		if ((parameters.has_input[role] = inputs[role]))
			conversion->inputs[conversion->input_count++] = inputs[role];
	return tmt_conversion_finish(conversion, open_scaled, &parameters, sizeof(parameters), err);
}
