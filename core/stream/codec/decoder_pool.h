/* Bounds the memory of decoders that have stopped in the middle of their data. Each keeps its
 * window in case its reader goes on; beyond a limit, those idle longest are reset. */
#pragma once

#include "base/util.h"

#include <sys/queue.h>

/* A decoder's entry. Set `try_reset`, and zero the rest. */
struct tmt_pooled {
	/* Frees the decoder's memory, or returns false if it is in use. Must not wait. */
	bool (*try_reset)(struct tmt_pooled *entry);
	TAILQ_ENTRY(tmt_pooled) lru;
	uint64_t bytes; /* 0 while it is not in the pool */
};

struct tmt_decoder_pool {
	pthread_mutex_t lock;
	TAILQ_HEAD(, tmt_pooled) entries; /* the least recently used first */
	uint64_t bytes, limit;
};

void tmt_decoder_pool_init(struct tmt_decoder_pool *pool, uint64_t cache_size);

/* Records that a decoder was just used and now holds `bytes`, and resets others if the pool is over
 * its limit. With 0 the decoder leaves the pool, as it must before it is freed. Thread-safe. */
void tmt_decoder_pool_update(struct tmt_decoder_pool *pool, struct tmt_pooled *entry,
			     uint64_t bytes);
