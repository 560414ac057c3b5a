/* The base of streams that decode a block at a time into the cache. It finds the sequential
 * readers among the reads that arrive, and decodes ahead of each on the worker threads. */
#pragma once

#include "stream/stream.h"

struct tmt_blocks;

struct tmt_blocks_ops {
	/* Decodes a block that was not in the cache, and pins it. May return -EEXIST if it has
	 * appeared there since. With `ahead`, nobody waits for it yet, and it may be declined. */
	int (*decode)(struct tmt_blocks *blocks, uint64_t index, bool ahead, struct tmt_block **out,
		      struct tmt_error *err);
	void (*destroy)(struct tmt_blocks *blocks);
	bool one_at_a_time; /* whether decoding on several threads would gain nothing */
};

enum { TMT_BLOCKS_RUNS = 8 };

/* One reader's unbroken run of reads. */
struct tmt_blocks_run {
	uint64_t end, length;
	uint64_t next_ahead, last_ahead; /* blocks; none is wanted when next is past last */
	uint64_t used_at;
};

struct tmt_blocks {
	struct tmt_stream stream;
	const struct tmt_blocks_ops *ops;
	uint64_t owner;
	uint64_t count;
	size_t block_size; /* of all but the last, which has the rest and may be longer */

	pthread_mutex_t lock; /* for the rest */
	struct tmt_blocks_run runs[TMT_BLOCKS_RUNS];
	uint64_t clock;
	unsigned helpers;
};

/* `blocks` must be zeroed. */
void tmt_blocks_init(struct tmt_blocks *blocks, const struct tmt_blocks_ops *ops,
		     struct tmt_runtime *runtime, uint64_t size, size_t block_size, uint64_t count);

/* The stream as blocks if it has these operations, else NULL. */
struct tmt_blocks *tmt_blocks_of(struct tmt_stream *stream, const struct tmt_blocks_ops *ops);

size_t tmt_blocks_size_of(const struct tmt_blocks *blocks, uint64_t index);

/* tmt_cache_claim() for one of these blocks. */
int tmt_blocks_claim(struct tmt_blocks *blocks, uint64_t index, struct tmt_block **out,
		     struct tmt_error *err);
