/* What the `lay_out` functions of formats share. A piece's item is its tensor. */
#pragma once

#include "format/format.h"
#include "stream/layout/concat.h"

/* -ENOTSUP, naming the tensor, if it has a fault or its parts do not fit its layout. */
int tmt_writer_check_readable(const struct tmt_tensor *tensor, struct tmt_error *err);

/* Verifies the tensor of a piece that is opened for the first time. */
int tmt_writer_verify_piece(struct tmt_runtime *runtime, const struct tmt_piece *piece,
			    struct tmt_error *err);

/* A piece that shows this part, but for its `start`. */
struct tmt_piece tmt_writer_piece(const struct tmt_part *part, const void *item);

/* Moves the end of a file past `size` bytes, and on to a multiple of `alignment`. */
int tmt_writer_advance(uint64_t *end, uint64_t size, uint64_t alignment, struct tmt_error *err);

/* Appends a tensor of one part to the body, with zeros up to a multiple of `alignment`. */
int tmt_writer_add_tensor(struct tmt_concat *file, const struct tmt_tensor *tensor,
			  uint64_t alignment, struct tmt_error *err);

/* The same, as f32, for a tensor that -o dtype has made f16 or bf16. */
int tmt_writer_add_widened(struct tmt_concat *file, const struct tmt_tensor *tensor,
			   uint64_t alignment, struct tmt_error *err);

/* Says that `format` cannot hold the tensor, and if -o dtype would help. Returns -ENOTSUP. */
int tmt_writer_refuse_type(const char *format, const struct tmt_tensor *tensor,
			   struct tmt_error *err);
