#include "stream/codec/decoder_pool.h"

/* Room for a few readers with windows of the usual size, however small the cache is. */
#define MIN_LIMIT (12 * TMT_MIB)

void tmt_decoder_pool_init(struct tmt_decoder_pool *pool, uint64_t cache_size)
{
	*pool = (struct tmt_decoder_pool){ .limit = tmt_max(cache_size / 4 * 3, MIN_LIMIT) };
	pthread_mutex_init(&pool->lock, NULL);
	TAILQ_INIT(&pool->entries);
}

static void take_out(struct tmt_decoder_pool *pool, struct tmt_pooled *entry)
{
	TAILQ_REMOVE(&pool->entries, entry, lru);
	pool->bytes -= entry->bytes;
	entry->bytes = 0;
}

void tmt_decoder_pool_update(struct tmt_decoder_pool *pool, struct tmt_pooled *entry,
			     uint64_t bytes)
{
	TMT_LOCKED(&pool->lock);
	if (entry->bytes > 0)
		take_out(pool, entry);
	if (bytes == 0)
		return;
	entry->bytes = bytes;
	TAILQ_INSERT_TAIL(&pool->entries, entry, lru);
	pool->bytes += bytes;

	/* The latest two stay, or comparing two files would restart each decoder at every read. */
	for (struct tmt_pooled *idle = TAILQ_FIRST(&pool->entries), *next;
	     pool->bytes > pool->limit && idle != entry && (next = TAILQ_NEXT(idle, lru)) != entry;
	     idle = next)
		if (idle->try_reset(idle))
			take_out(pool, idle);
}
