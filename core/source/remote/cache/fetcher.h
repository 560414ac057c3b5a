/* Gets the blocks of remote files to their readers: from memory, from the disk cache, or through a
 * pool of threads that each fetch one run of blocks at a time. Thread-safe.
 *
 * A reader never talks to a server itself. It waits for its blocks, which it gets as they arrive,
 * and may leave at any time; the fetch goes on for whoever comes next. A failure is told to those
 * who wait for it, and then forgotten. */
#pragma once

#include "source/remote/cache/disk_cache.h"

#include <stdatomic.h>

struct tmt_fetcher;

/* A range that is being fetched. */
struct tmt_delivery {
	uint64_t offset;
	size_t len;
	size_t filled;
	atomic_bool cancelled;
};

/* Adds the next bytes, for which there must be room. */
void tmt_delivery_add(struct tmt_delivery *delivery, struct tmt_span bytes);

struct tmt_fetched_file {
	struct tmt_cached_file cached;
	/* Fills the delivery, on a thread of the pool. */
	int (*fetch)(struct tmt_fetched_file *file, struct tmt_delivery *delivery,
		     struct tmt_error *err);
};

/* Keeps about `memory` bytes at most. NULL without memory. */
struct tmt_fetcher *tmt_fetcher_new(struct tmt_disk_cache *cache, uint64_t memory);

/* The size of the requests that streaming should settle at. Their buffers are reused. */
static inline size_t tmt_fetcher_stride(uint64_t memory)
{
	return tmt_round_up(memory / 48, TMT_REMOTE_BLOCK);
}

/* Charges the bookkeeping of an open file to the fetcher's memory, until it is released. Returns
 * false if too little would be left for blocks. */
bool tmt_fetcher_reserve(struct tmt_fetcher *fetcher, size_t size);
void tmt_fetcher_release(struct tmt_fetcher *fetcher, size_t size);

/* Cancels every fetch, now and from now on. */
void tmt_fetcher_stop(struct tmt_fetcher *fetcher);

/* Every file must have been forgotten. Takes NULL too. */
void tmt_fetcher_free(struct tmt_fetcher *fetcher);

/* Reads a range within the file. */
int tmt_fetcher_read(struct tmt_fetcher *fetcher, struct tmt_fetched_file *file, void *out,
		     size_t len, uint64_t offset, struct tmt_error *err);

/* Whether all of a range has arrived, in memory or on disk. */
bool tmt_fetcher_has(struct tmt_fetcher *fetcher, const struct tmt_fetched_file *file,
		     uint64_t from, uint64_t to);

/* Starts on the blocks of a range that are neither there nor on their way, with one request for
 * each run of them, if there is memory. */
void tmt_fetcher_prefetch(struct tmt_fetcher *fetcher, struct tmt_fetched_file *file, uint64_t from,
			  uint64_t to);

/* Adds the file's first block, which came with the reply that pinned it. */
void tmt_fetcher_add_first_block(struct tmt_fetcher *fetcher, struct tmt_fetched_file *file,
				 struct tmt_span block);

/* Cancels the file's fetches, and waits until they have stored what they got. Nobody may be
 * reading it. */
void tmt_fetcher_forget(struct tmt_fetcher *fetcher, struct tmt_fetched_file *file);
