/* What the `lay_out` functions of formats share. A piece's item is its tensor. */
#pragma once

#include "format/format.h"
#include "stream/layout/concat.h"

/* Appends a tensor of one part to the body, with zeros up to a multiple of `alignment`. */
int tmt_writer_add_tensor(struct tmt_concat *file, const struct tmt_tensor *tensor,
			  uint64_t alignment, struct tmt_error *err);

/* The same, as f32, for a tensor that -o dtype has made f16 or bf16. */
int tmt_writer_add_widened(struct tmt_concat *file, const struct tmt_tensor *tensor,
			   uint64_t alignment, struct tmt_error *err);

/* Says that `format` cannot hold the tensor, and if -o dtype would help. Returns -ENOTSUP. */
int tmt_writer_refuse_type(const char *format, const struct tmt_tensor *tensor,
			   struct tmt_error *err);
