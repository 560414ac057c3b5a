/* What a URL leads to: one service, with its credentials, connections and caches. Its files are
 * sources that fetch what is read. All calls but the first and the last are thread-safe. */
#pragma once

#include "base/span.h"
#include "source/source.h"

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

/* Pins what the URL names. If that is a file, sets `*file`; if a directory, leaves it NULL.
 * Reads the environment, and may start threads and a process, so call it before confining this one.
 */
int tmt_remote_new(const char *url, const struct tmt_remote_setup *setup, struct tmt_remote **out,
		   struct tmt_source **file, struct tmt_error *err);

/* The URL without its secrets, which is how the calls below take that of a directory. */
const char *tmt_remote_name(const struct tmt_remote *remote);

/* Of the directory that the URL names. */
struct timespec tmt_remote_mtime(const struct tmt_remote *remote);

/* The real path of the only directory that is written to, or NULL if there is none. */
const char *tmt_remote_cache_directory(const struct tmt_remote *remote);

struct tmt_remote_entry {
	const char *name; /* valid as a file name */
	bool is_directory;
	uint64_t size;
	struct timespec mtime;
};

typedef int tmt_remote_visitor(void *context, const struct tmt_remote_entry *entry,
			       struct tmt_error *err);

/* `name` is the remote's, with "/ENTRY" added any number of times. The listing is whole before the
 * first visit, and in natural order. Warns of entries that cannot be files. */
int tmt_remote_list(struct tmt_remote *remote, const char *name, tmt_remote_visitor *visit,
		    void *context, struct tmt_error *err);
int tmt_remote_open(struct tmt_remote *remote, const char *name, struct tmt_source **out,
		    struct tmt_error *err);

/* Ends all transfers, and makes the reads that need one fail. Takes NULL too. */
void tmt_remote_stop(struct tmt_remote *remote);

/* Its sources must have been released. Takes NULL too. */
void tmt_remote_free(struct tmt_remote *remote);
