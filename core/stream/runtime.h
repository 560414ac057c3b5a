/* The cache, threads, counters and settings that all the streams of a process share. */
#pragma once

#include "base/workers.h"
#include "stream/cache.h"

#include <stdatomic.h>

struct tmt_counters {
	_Atomic uint64_t bytes_served;	/* to readers of the tree */
	_Atomic uint64_t bytes_decoded; /* by decompressors */
	_Atomic uint64_t bytes_fetched; /* of tensor data from files, of anything from servers */
	_Atomic uint64_t cache_hits;
	_Atomic uint64_t cache_misses;
	_Atomic uint64_t passthrough_opens; /* of files that the kernel reads or maps by itself */
};

/* Bounds the memory of decoders that have stopped in the middle of their data. Each keeps its
 * window in case its reader goes on; beyond a limit, those idle longest are reset. */
struct tmt_decoder_pool {
	pthread_mutex_t lock;
	TAILQ_HEAD(, unseekable) streams; /* the least recently used first */
	uint64_t bytes, limit;
};

struct tmt_runtime {
	struct tmt_cache *cache;
	struct tmt_workers *workers;
	struct tmt_table verdicts; /* on checksums; see check.h */
	pthread_mutex_t verdicts_lock;
	struct tmt_decoder_pool decoders;
	struct tmt_counters counters;
	atomic_bool has_found_damage; /* some checksum has failed */

	/* Set before the first file is read. */
	bool ignores_checksums; /* -o noverify */
	bool outside_links;	/* -o outside_links */
};

/* NULL without memory. */
struct tmt_runtime *tmt_runtime_new(uint64_t cache_size);

/* Waits for work in the background. Every stream must have been released. Takes NULL too. */
void tmt_runtime_free(struct tmt_runtime *runtime);
