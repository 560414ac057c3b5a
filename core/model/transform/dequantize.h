/* The first step of -o dtype: replaces each quantized layer by its dense weight, under the name
 * that the original model had, and makes the config files say so. It follows tmt_transform_schemes.
 *
 * It refuses nothing, since a selection may yet leave a layer out. A layer that it cannot judge
 * keeps its `scheme`, with the cause, and tmt_transform_dtype refuses it. */
#pragma once

#include "model/transform/transform.h"

extern const struct tmt_transform tmt_transform_dequantize;
