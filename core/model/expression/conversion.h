/* Conversions are the expressions that give a tensor's values as dense numbers, of whichever type
 * their part has. Each kind works out its inputs and parameters from the tensor's description
 * alone; dense.c has the table of which kind takes which layout. */
#pragma once

#include "model/tensor.h"
#include "stream/numeric/values.h"

enum { TMT_CONVERSION_INPUTS = 8 };

/* A conversion that is being built. */
struct tmt_conversion {
	const struct tmt_tensor *tensor;
	uint64_t elements;
	struct tmt_arena *arena; /* NULL only to find out whether the tensor can be converted */
	const struct tmt_part *inputs[TMT_CONVERSION_INPUTS];
	size_t input_count;
	const struct tmt_expression *result; /* in the arena */
};

/* The kinds. They give -EBADMSG, with the reason, for a tensor that they cannot convert. */
typedef int tmt_conversion_kind(struct tmt_conversion *conversion, struct tmt_error *err);
tmt_conversion_kind tmt_convert_cast, tmt_convert_ggml;
tmt_conversion_kind tmt_convert_quant_group, tmt_convert_mx, tmt_convert_per_tensor,
	tmt_convert_per_channel;
tmt_conversion_kind tmt_convert_coordinates, tmt_convert_compressed;

/* Makes the part called `name` the next input, and sets the type of `numbers`. The part must hold
 * exactly `count` numbers of the type `as`, or if that is NULL, of its own type. */
int tmt_conversion_add_input(struct tmt_conversion *conversion, struct tmt_numbers *numbers,
			     const char *name, const char *as, uint64_t count,
			     struct tmt_error *err);

/* Opens a kind's stream. `inputs` are in the order in which they were added, and then NULL. */
typedef int tmt_conversion_opener(const void *parameters, struct tmt_stream *const *inputs,
				  struct tmt_values_spec spec, struct tmt_stream **out,
				  struct tmt_error *err);

/* Sets the result, with a copy of the parameters. */
int tmt_conversion_finish(struct tmt_conversion *conversion, tmt_conversion_opener *open,
			  const void *parameters, size_t size, struct tmt_error *err);

bool tmt_part_is_conversion(const struct tmt_part *part);

/* The same conversion, rounded to another float type instead. */
struct tmt_part tmt_part_converted(const struct tmt_part *conversion,
				   const struct tmt_dtype *dtype);

/* The product of some dimensions; UINT64_MAX if it overflows. */
static inline uint64_t tmt_shape_product(const uint64_t *sizes, size_t count)
{
	uint64_t product;
	bool fits =
		tmt_tensor_count(&(struct tmt_tensor){ .shape = sizes, .rank = count }, &product);
	return fits ? product : UINT64_MAX;
}
