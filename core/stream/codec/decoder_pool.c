#include "stream/codec/decoder_pool.h"

/* Room for a few readers with windows of the usual size, however small the cache is. */
#define MIN_LIMIT (12 * TMT_MIB)

void tmt_decoder_pool_init(struct tmt_decoder_pool *pool, uint64_t cache_size)
{
	*pool = (struct tmt_decoder_pool){ .limit = tmt_max(cache_size / 4 * 3, MIN_LIMIT) };
	pthread_mutex_init(&pool->lock, NULL);
}

static void take_out(struct tmt_decoder_pool *pool, struct tmt_pooled *entry)
{
	*(entry->older ? &entry->older->newer : &pool->oldest) = entry->newer;
	*(entry->newer ? &entry->newer->older : &pool->newest) = entry->older;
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
	entry->older = pool->newest;
	entry->newer = NULL;
	*(pool->newest ? &pool->newest->newer : &pool->oldest) = entry;
	pool->newest = entry;
	pool->bytes += bytes;

	/* The latest two stay, or comparing two files would start each again at every read. */
	for (struct tmt_pooled *idle = pool->oldest;
	     pool->bytes > pool->limit && idle != entry && idle->newer != entry; idle = idle->newer)
		if (idle->try_reset(idle))
			take_out(pool, idle);
}
