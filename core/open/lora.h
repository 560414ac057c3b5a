/* The transform behind -o lora, which merges each of the options' `adapter_files` in turn. */
#pragma once

#include "model/transform/transform.h"

extern const struct tmt_transform tmt_transform_lora;
