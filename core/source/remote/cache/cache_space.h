/* The directory of the disk cache, and the bound on its size that all processes keep together.
 *
 * The file "usage" holds an upper estimate of the size, and its lock is held for every write. When
 * the estimate reaches the limit, the files are counted and the least recently used are deleted. */
#pragma once

#include "base/error.h"

/* Each of our files starts its name with this many hex digits and a dot. No other is deleted. */
enum { TMT_CACHE_KEY_DIGITS = 32 };

struct tmt_cache_space {
	int directory; /* -1 if there is none */
	char *path;
	uint64_t limit;

	pthread_mutex_t lock; /* for the rest */
	int usage_fd;
	bool has_counted;
	bool lock_is_stuck;
	bool has_warned;
};

/* Makes a private directory within `parent`, and `parent` too if need be. After a failure the space
 * stores nothing, but must still be closed. */
int tmt_cache_space_open(struct tmt_cache_space *space, const char *parent, uint64_t limit,
			 struct tmt_error *err);
void tmt_cache_space_close(struct tmt_cache_space *space);

/* Makes room for `size` bytes, and lets `write`, which may be NULL, add at most so many. Returns
 * whether it did; warns of the first failure. */
typedef int tmt_cache_writer(const void *context, struct tmt_error *err);
bool tmt_cache_space_use(struct tmt_cache_space *space, uint64_t size, tmt_cache_writer *write,
			 const void *context);
