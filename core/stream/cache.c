#include "stream/cache.h"

#include "base/digest.h"
#include "base/interrupt.h"

#include <malloc.h>

#define MIN_ROOM (4 * TMT_MIB)
#define TRIM_EVERY (4 * TMT_MIB)
/* Enough for reads that the kernel delivers out of order, and for readers that trail another. */
#define SPENT_KEPT (8 * TMT_MIB)

/* Blocks that nobody has pinned, the least recently used first. */
struct queue {
	TAILQ_HEAD(, tmt_block) blocks;
	uint64_t bytes;
};

struct tmt_cache {
	pthread_mutex_t lock;
	pthread_cond_t filled;
	struct tmt_table blocks;
	struct queue idle, spent;
	uint64_t size, used, charged, owners;
	uint64_t displaced; /* bytes of blocks that charges have evicted since the last trim */
};

static uint64_t cost(size_t capacity)
{
	return sizeof(struct tmt_block) + capacity;
}

static struct queue *queue_of(struct tmt_block *block)
{
	return block->spent ? &block->cache->spent : &block->cache->idle;
}

static void enqueue(struct tmt_block *block)
{
	struct queue *queue = queue_of(block);
	TAILQ_INSERT_TAIL(&queue->blocks, block, lru);
	queue->bytes += cost(block->capacity);
}

static void dequeue(struct queue *queue, struct tmt_block *block)
{
	TAILQ_REMOVE(&queue->blocks, block, lru);
	queue->bytes -= cost(block->capacity);
}

static struct tmt_block *evict_oldest(struct tmt_cache *cache, struct queue *queue)
{
	struct tmt_block *block = TAILQ_FIRST(&queue->blocks);
	dequeue(queue, block);
	tmt_table_remove(&cache->blocks, &block->link);
	cache->used -= cost(block->capacity);
	return block;
}

struct tmt_cache *tmt_cache_new(uint64_t size)
{
	TMT_AUTOFREE struct tmt_cache *cache = calloc(1, sizeof(*cache));
	if (!cache || !tmt_table_init(&cache->blocks))
		return NULL;
	pthread_mutex_init(&cache->lock, NULL);
	pthread_cond_init(&cache->filled, NULL);
	TAILQ_INIT(&cache->idle.blocks);
	TAILQ_INIT(&cache->spent.blocks);
	cache->size = size;
	return TMT_TAKE(cache);
}

void tmt_cache_free(struct tmt_cache *cache)
{
	if (!cache)
		return;
	while (cache->idle.bytes)
		free(evict_oldest(cache, &cache->idle));
	while (cache->spent.bytes)
		free(evict_oldest(cache, &cache->spent));
	assert(cache->used == 0);
	tmt_table_free(&cache->blocks);
	free(cache);
}

uint64_t tmt_cache_new_owner(struct tmt_cache *cache)
{
	TMT_LOCKED(&cache->lock);
	return ++cache->owners;
}

static uint64_t room(const struct tmt_cache *cache)
{
	return tmt_max(cache->size - tmt_min(cache->charged, cache->size), MIN_ROOM);
}

uint64_t tmt_cache_room(struct tmt_cache *cache)
{
	TMT_LOCKED(&cache->lock);
	return room(cache);
}

/* The queue to evict from so that `wanted` more bytes fit, or NULL if there is no need or way. */
static struct queue *queue_to_shrink(struct tmt_cache *cache, uint64_t wanted)
{
	bool full = cache->used + wanted > room(cache);
	if (cache->spent.bytes && (full || cache->spent.bytes > SPENT_KEPT))
		return &cache->spent;
	return full && cache->idle.bytes ? &cache->idle : NULL;
}

/* Returns whether enough has been evicted since the last malloc_trim() to be worth another. */
static bool charge(struct tmt_cache *cache, int64_t bytes)
{
	TMT_LOCKED(&cache->lock);
	cache->charged += (uint64_t)bytes;
	uint64_t before = cache->used;
	for (struct queue *queue; bytes > 0 && (queue = queue_to_shrink(cache, 0));)
		free(evict_oldest(cache, queue));
	cache->displaced += before - cache->used;
	if (cache->displaced < TRIM_EVERY)
		return false;
	cache->displaced = 0;
	return true;
}

void tmt_cache_charge(struct tmt_cache *cache, int64_t bytes)
{
	/* Decoders map memory of their own, and cannot reuse the holes that blocks leave. */
	if (charge(cache, bytes))
		malloc_trim(0);
}

static uint64_t hash_key(struct tmt_block_key key)
{
	return tmt_hash(&key, sizeof(key), 0);
}

static struct tmt_block *look_up(struct tmt_cache *cache, struct tmt_block_key key)
{
	uint64_t hash = hash_key(key);
	for (struct tmt_link *link = NULL; (link = tmt_table_next(&cache->blocks, hash, link));) {
		struct tmt_block *block = (struct tmt_block *)(void *)link;
		if (block->key.owner == key.owner && block->key.index == key.index)
			return block;
	}
	return NULL;
}

static void unpin(struct tmt_block *block)
{
	if (--block->pins > 0)
		return;
	if (block->state == TMT_BLOCK_READY) {
		enqueue(block);
	} else {
		block->cache->used -= cost(block->capacity);
		free(block);
	}
}

struct tmt_block *tmt_cache_find(struct tmt_cache *cache, struct tmt_block_key key)
{
	TMT_LOCKED(&cache->lock);
	struct tmt_block *block = look_up(cache, key);
	if (!block)
		return NULL;
	if (block->pins++ == 0) {
		dequeue(queue_of(block), block);
		block->spent = false;
	}
	struct tmt_error ignored;
	while (block->state == TMT_BLOCK_FILLING &&
	       tmt_interruptible_wait(&cache->filled, &cache->lock, &ignored) == 0)
		continue;
	if (block->state == TMT_BLOCK_READY)
		return block;
	unpin(block);
	return NULL;
}

/* Evicts until `size` bytes fit, and returns memory for them, an evicted block's if it suits. */
static struct tmt_block *allocate_block(struct tmt_cache *cache, size_t size)
{
	struct tmt_block *block = NULL;
	for (struct queue *queue;
	     (queue = queue_to_shrink(cache, cost(block ? block->capacity : size)));) {
		if (block && cache->used + cost(block->capacity) <= room(cache))
			break;
		struct tmt_block *evicted = evict_oldest(cache, queue);
		if (!block && evicted->capacity >= size && evicted->capacity / 2 <= size)
			block = evicted;
		else
			free(evicted);
	}
	if (!block && (block = malloc(cost(size))))
		block->capacity = size;
	return block;
}

int tmt_cache_claim(struct tmt_cache *cache, struct tmt_block_key key, size_t size,
		    struct tmt_block **out)
{
	TMT_LOCKED(&cache->lock);
	if (look_up(cache, key))
		return -EEXIST;
	struct tmt_block *block = allocate_block(cache, size);
	if (!block)
		return -ENOMEM;
	*block = (struct tmt_block){
		.key = key,
		.size = size,
		.cache = cache,
		.capacity = block->capacity,
		.pins = 1,
		.state = TMT_BLOCK_FILLING,
	};
	cache->used += cost(block->capacity);
	tmt_table_add(&cache->blocks, &block->link, hash_key(key));
	*out = block;
	return 0;
}

void tmt_cache_filled(struct tmt_block *block, bool succeeded)
{
	struct tmt_cache *cache = block->cache;
	TMT_LOCKED(&cache->lock);
	block->state = succeeded ? TMT_BLOCK_READY : TMT_BLOCK_ABANDONED;
	if (block->pins > 1)
		pthread_cond_broadcast(&cache->filled);
	if (!succeeded) {
		tmt_table_remove(&cache->blocks, &block->link);
		unpin(block);
	}
}

void tmt_cache_unpin(struct tmt_block *block, bool spent)
{
	TMT_LOCKED(&block->cache->lock);
	/* The mark must last: the thread that decoded the block may unpin it after its reader. */
	block->spent |= spent;
	unpin(block);
}
