/* A header, then pieces with zeros between them, each opened when it is first read. */
#pragma once

#include "base/buffer.h"
#include "stream/stream.h"

struct tmt_piece {
	uint64_t start, size; /* counted from the end of the header */
	const void *item;     /* for open() */
	/* Whether a source that its stream lends a slice of outlives that stream. */
	bool lends;
	bool was_opened; /* the stream's own */
};

struct tmt_concat {
	struct tmt_buffer header;
	struct tmt_buffer pieces; /* tmt_piece, in order and apart */
	uint64_t body_size;
	/* Gives a stream of the piece's size. Only a few are kept open, so it may be asked again.
	 */
	int (*open)(struct tmt_runtime *runtime, const struct tmt_piece *piece,
		    struct tmt_stream **out, struct tmt_error *err);
};

void tmt_concat_free(struct tmt_concat *concat);
#define TMT_CONCAT(name) TMT_CLEANUP(tmt_concat_free) struct tmt_concat name = { 0 }

/* Takes over the buffers. The items must outlive the stream. */
int tmt_concat_open(struct tmt_runtime *runtime, struct tmt_concat *concat, struct tmt_stream **out,
		    struct tmt_error *err);
