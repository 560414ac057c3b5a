/* The conversions of a single part: plain numbers, and ggml's quantized blocks. */
#include "model/block_type.h"
#include "model/expression/conversion.h"

static int open_cast(const void *parameters, struct tmt_stream *const *inputs,
		     struct tmt_values_spec spec, struct tmt_stream **out, struct tmt_error *err)
{
	struct tmt_numbers stored = *(const struct tmt_numbers *)parameters;
	stored.stream = inputs[0];
	return tmt_cast_open(&stored, spec, out, err);
}

int tmt_convert_cast(struct tmt_conversion *conversion, struct tmt_error *err)
{
	struct tmt_numbers stored = { 0 };
	TMT_TRY(tmt_conversion_add_input(conversion, &stored, "data", NULL, conversion->elements,
					 err));
	return tmt_conversion_finish(conversion, open_cast, &stored, sizeof(stored), err);
}

static int open_ggml(const void *parameters, struct tmt_stream *const *inputs,
		     struct tmt_values_spec spec, struct tmt_stream **out, struct tmt_error *err)
{
	return tmt_ggml_open(inputs[0], *(const struct tmt_span *)parameters, spec, out, err);
}

int tmt_convert_ggml(struct tmt_conversion *conversion, struct tmt_error *err)
{
	const struct tmt_span *layout = &conversion->tensor->layout;
	const struct tmt_block_type *blocks = tmt_block_type_of(*layout);
	struct tmt_numbers bytes;
	if (tmt_block_type_is_big_endian(conversion->tensor->attributes))
		return tmt_malformed(
			err, "its blocks are from a big-endian file, and writers differ on those");
	if (conversion->elements % blocks->elements)
		return tmt_malformed(err, "its shape is not whole blocks");
	TMT_TRY(tmt_conversion_add_input(conversion, &bytes, "data", "u8",
					 conversion->elements / blocks->elements * blocks->bytes,
					 err));
	return tmt_conversion_finish(conversion, open_ggml, layout, sizeof(*layout), err);
}
