/* Compresses a stream of bytes into seekable zstd, or planes, on the worker threads. Not
 * thread-safe, except that reads may run beside each other.
 *
 * Nothing is passed on until the first 4 MiB, or the end, show whether compressing saves 2%. If it
 * does not, the compressor gives up and passes on the bytes as they came. */
#pragma once

#include "base/buffer.h"
#include "stream/codec/encoding.h"

struct tmt_compressor;

/* The most memory that a compressor takes. */
#define TMT_COMPRESSOR_MEMORY (9 * TMT_MIB)

struct tmt_compressor_output {
	/* Takes the next `stored` bytes, which stand for `decoded`. */
	int (*append)(void *context, struct tmt_span stored, struct tmt_span decoded,
		      struct tmt_error *err);
	/* Reads back what append() took. */
	int (*read)(void *context, void *out, size_t len, uint64_t offset, struct tmt_error *err);
	void *context;
};

/* NULL without memory. */
struct tmt_compressor *tmt_compressor_new(struct tmt_runtime *runtime, int level,
					  struct tmt_compressor_output output);

/* Call it before the first write, and only for zTensor 2. With an `element_size` of 0, or one that
 * no number has, it is guessed for each frame. */
void tmt_compressor_use_planes(struct tmt_compressor *compressor, size_t element_size);

/* What the output is in: raw once the compressor has given up, else planes or seekable zstd. */
const struct tmt_encoding *tmt_compressor_encoding(const struct tmt_compressor *compressor);

/* Waits for the workers. Takes NULL too. */
void tmt_compressor_free(struct tmt_compressor *compressor);

/* After a failure the compressor can only be freed. */
int tmt_compressor_write(struct tmt_compressor *compressor, struct tmt_span bytes,
			 struct tmt_error *err);

/* Passes on the rest, and the seek table. */
int tmt_compressor_finish(struct tmt_compressor *compressor, struct tmt_error *err);

/* If so, all that was written has been passed on as it is, and the compressor is of no more use. */
bool tmt_compressor_gave_up(const struct tmt_compressor *compressor);

/* Reads what has been written, from a compressor that has neither given up nor finished. */
int tmt_compressor_read(struct tmt_compressor *compressor, void *out, size_t len, uint64_t offset,
			struct tmt_error *err);
