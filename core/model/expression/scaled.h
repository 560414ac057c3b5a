/* The conversion of a layer whose codes and scales are separate parts. */
#pragma once

#include "model/expression/conversion.h"
#include "stream/numeric/scaled.h"

/* `inputs` are by role, NULL where absent, and must have the sizes that `how` implies. With
 * `transposes`, the conversion's tensor is a matrix, and what `how` computes is its transpose. */
int tmt_convert_scaled(struct tmt_conversion *conversion, const struct tmt_scaled *how,
		       const struct tmt_part *const *inputs, bool transposes,
		       struct tmt_error *err);
