/* The base of streams that decode a block at a time into the cache. It finds the sequential
 * readers among the reads that arrive, and decodes ahead of each on the worker threads. */
#pragma once

#include "base/sequential.h"
#include "stream/stream.h"

struct tmt_blocks;

struct tmt_blocks_ops {
	/* For streams that claim blocks themselves; others set `fill`. Decodes a block that was not
	 * in the cache, and pins it. May return -EEXIST if it has appeared there since. With
	 * `ahead`, nobody waits for it yet, and it may be declined. */
	int (*decode)(struct tmt_blocks *blocks, uint64_t index, bool ahead, struct tmt_block **out,
		      struct tmt_error *err);
	void (*release)(struct tmt_blocks *blocks); /* optional; as a stream's */
	bool one_at_a_time; /* whether decoding on several threads would gain nothing */
	/* Decodes block number `block->key.index` into its bytes. */
	int (*fill)(struct tmt_blocks *blocks, struct tmt_block *block, struct tmt_error *err);
};

enum { TMT_BLOCKS_RUNS = 8 };

/* The blocks to decode ahead of a reader: none if `next` is 0 or past `last`. */
struct tmt_blocks_ahead {
	uint64_t next, last;
};

struct tmt_blocks {
	struct tmt_stream stream;
	const struct tmt_blocks_ops *ops;
	uint64_t owner; /* of its blocks in the cache */
	uint64_t count;
	size_t block_size; /* of all but the last, which has the rest and may be longer */

	pthread_mutex_t lock; /* for the rest */
	struct tmt_run runs[TMT_BLOCKS_RUNS];
	struct tmt_blocks_ahead ahead[TMT_BLOCKS_RUNS];
	uint64_t clock;
	unsigned jobs; /* that are decoding ahead */
};

/* As tmt_stream_init(), for `count` blocks. */
void tmt_blocks_init(struct tmt_blocks *blocks, const struct tmt_blocks_ops *ops,
		     struct tmt_runtime *runtime, uint64_t size, size_t block_size, uint64_t count);

/* The stream as blocks if it has these operations, else NULL. */
struct tmt_blocks *tmt_blocks_of(struct tmt_stream *stream, const struct tmt_blocks_ops *ops);

size_t tmt_blocks_size_of(const struct tmt_blocks *blocks, uint64_t index);

/* tmt_cache_claim() for one of these blocks. */
int tmt_blocks_claim(struct tmt_blocks *blocks, uint64_t index, struct tmt_block **out,
		     struct tmt_error *err);

/* A `fill` that reads the block's own range from the stream's first input. */
int tmt_blocks_fill_from_input(struct tmt_blocks *blocks, struct tmt_block *block,
			       struct tmt_error *err);
