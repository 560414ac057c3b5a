/* An LRU cache of decoded blocks, with a bound on their total size. All calls are thread-safe.
 *
 * A block that a sequential reader has finished is "spent". Spent blocks are reused first, long
 * before the cache is full: streaming a model then works in a few warm megabytes, and does not
 * push out what random readers come back to. */
#pragma once

#include "base/table.h"

#include <sys/queue.h>

struct tmt_cache;

struct tmt_block_key {
	uint64_t owner; /* from tmt_cache_new_owner() */
	uint64_t index;
};

struct tmt_block {
	struct tmt_link link;
	struct tmt_block_key key;
	size_t size;

	/* Private to the cache. */
	struct tmt_cache *cache;
	TAILQ_ENTRY(tmt_block) lru;
	size_t capacity;
	unsigned pins;
	enum { TMT_BLOCK_FILLING, TMT_BLOCK_READY, TMT_BLOCK_ABANDONED } state;
	bool spent;

	_Alignas(16) uint8_t bytes[];
};

/* NULL without memory. A few MiB are used even if `size` is less. */
struct tmt_cache *tmt_cache_new(uint64_t size);
void tmt_cache_free(struct tmt_cache *cache);

/* A number for the keys of one stream's blocks, which is never given out again. */
uint64_t tmt_cache_new_owner(struct tmt_cache *cache);

/* How much blocks may take at present. */
uint64_t tmt_cache_room(struct tmt_cache *cache);

/* Counts other memory against the bound, or with a negative amount stops doing so. */
void tmt_cache_charge(struct tmt_cache *cache, int64_t bytes);

/* Pins a block, waiting if it is being filled. NULL if it is not there, or on an interrupt. */
struct tmt_block *tmt_cache_find(struct tmt_cache *cache, struct tmt_block_key key);

/* Adds a pinned block for the caller to fill and then pass to tmt_cache_filled(). Returns
 * -EEXIST if the key is taken, or -ENOMEM. */
int tmt_cache_claim(struct tmt_cache *cache, struct tmt_block_key key, size_t size,
		    struct tmt_block **out);

/* Lets others have the block, which stays pinned; or, if filling failed, drops it and its pin. */
void tmt_cache_filled(struct tmt_block *block, bool succeeded);

void tmt_cache_unpin(struct tmt_block *block, bool spent);
