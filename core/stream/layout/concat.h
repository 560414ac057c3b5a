/* Concatenates a header and other streams, with zeros between them. Each of those pieces is
 * opened when it is first read. */
#pragma once

#include "base/buffer.h"
#include "stream/stream.h"

struct tmt_piece {
	uint64_t start, size; /* counted from the end of the header */
	const void *item;     /* for open() */
	/* Whether tmt_stream_borrow() is passed on to its stream. */
	bool lends;
	bool is_computed; /* and so worth reading ahead, on other threads */
	bool was_opened;  /* set by the concatenation */
};

struct tmt_concat {
	struct tmt_buffer header;
	struct tmt_buffer pieces; /* tmt_piece, in order and without overlap */
	uint64_t body_size;
	/* Gives a stream of the piece's size. May be called again, as few are kept open. */
	int (*open)(struct tmt_runtime *runtime, const struct tmt_piece *piece,
		    struct tmt_stream **out, struct tmt_error *err);
};

void tmt_concat_free(struct tmt_concat *concat);
#define TMT_CONCAT(name) TMT_CLEANUP(tmt_concat_free) struct tmt_concat name = { 0 }

/* Takes over the buffers. The items must outlive the stream. */
int tmt_concat_open(struct tmt_runtime *runtime, struct tmt_concat *concat, struct tmt_stream **out,
		    struct tmt_error *err);
