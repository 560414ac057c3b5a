/* The transport for URLs. A remote holds the service, credentials, connections and caches that the
 * sources behind one URL share. Only connecting and freeing are not thread-safe. */
#pragma once

#include "source/directory.h"

struct tmt_remote;

struct tmt_remote_setup {
	const char *cache_dir;	 /* NULL for the usual one */
	uint64_t cache_dir_size; /* 0 for the default */
	uint64_t memory;	 /* for bytes on their way to a reader; from tmt_remote_memory() */
	_Atomic uint64_t *bytes_fetched;
};

/* The share of the memory cache that a remote needs. */
static inline uint64_t tmt_remote_memory(uint64_t cache_size)
{
	return tmt_min(tmt_max(cache_size / 2, 16 * TMT_MIB), 256 * TMT_MIB);
}

/* Opens the file or directory that the URL names as `*source`. Reads the environment, and may start
 * threads and a process, so call it before confining this process. */
int tmt_remote_connect(const char *url, const struct tmt_remote_setup *setup,
		       struct tmt_remote **out, struct tmt_source **source, struct tmt_error *err);

/* The real path of the only directory that is written to, or NULL if there is none. */
const char *tmt_remote_cache_directory(const struct tmt_remote *remote);

/* Ends all transfers, and makes the reads that need one fail. Takes NULL too. */
void tmt_remote_stop(struct tmt_remote *remote);

/* Its sources must have been released. Takes NULL too. */
void tmt_remote_free(struct tmt_remote *remote);
