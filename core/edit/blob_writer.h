/* Turns the bytes of a part, given from front to back, into a zTensor blob: hashes them, and if
 * asked compresses them on the worker threads, as seekable zstd or as planes. Mounts and convert
 * both write through it. Not thread-safe, except that reads may run beside each other.
 *
 * When compressing, nothing is output until the first 4 MiB, or the end, show whether that saves
 * 2%. If it does not, the blob is raw. */
#pragma once

#include "format/zt/zt.h"

struct tmt_blob_writer;

/* The most memory that a writer takes when compressing. */
#define TMT_BLOB_WRITER_MEMORY (9 * TMT_MIB)

struct tmt_blob_setup {
	struct tmt_runtime *runtime;
	const struct tmt_zt_version *version;
	struct tmt_digest *digest; /* borrowed; gets the bytes that the version's digest covers */
	bool compress;
	int level;
	bool planes;	     /* if the version has them */
	size_t element_size; /* for planes; unless it is 1, 2 or 4, each frame's is guessed */
	/* If set, and borrowed, the blob is a delta against this stream of the same size, whatever
	 * that saves. `element_size` is then 1, 2, 4 or 8, and nothing can be read back. */
	struct tmt_stream *base;

	/* The output. read() reads back what append() took, for tmt_blob_writer_read() alone. */
	int (*append)(void *context, struct tmt_span stored, struct tmt_error *err);
	int (*read)(void *context, void *out, size_t len, uint64_t offset, struct tmt_error *err);
	void *context;
};

int tmt_blob_writer_new(struct tmt_blob_setup setup, struct tmt_blob_writer **out,
			struct tmt_error *err);

/* Waits for the workers. Takes NULL too. */
void tmt_blob_writer_free(struct tmt_blob_writer *writer);

/* After a failure the writer can only be freed. */
int tmt_blob_writer_write(struct tmt_blob_writer *writer, struct tmt_span bytes,
			  struct tmt_error *err);

/* Outputs the rest, and the seek table. */
int tmt_blob_writer_finish(struct tmt_blob_writer *writer, struct tmt_error *err);

/* The blob's encoding, which may turn to raw until the writer is finished. Once it is raw, all that
 * was written has been output and hashed. */
const struct tmt_encoding *tmt_blob_writer_encoding(const struct tmt_blob_writer *writer);

/* Reads what has been written, from a writer that is neither raw nor finished. */
int tmt_blob_writer_read(struct tmt_blob_writer *writer, void *out, size_t len, uint64_t offset,
			 struct tmt_error *err);
