/* A model as one little-endian GGUF file of version 3. */
#pragma once

#include "format/format.h"

int tmt_gguf_lay_out(const struct tmt_model *model, struct tmt_concat *file, struct tmt_error *err);
