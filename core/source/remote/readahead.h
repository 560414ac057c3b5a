/* Finds the sequential readers of remote files, and decides what to fetch ahead of each.
 *
 * The distance grows with what a reader has read, and ends with its tensor. Only a reader that has
 * gone on from one tensor into the next, again and again, is followed past that end, so that small
 * neighbours come in one request. */
#pragma once

#include "source/remote/fetcher.h"
#include "source/source.h"

enum { TMT_READAHEAD_RUNS = 64 };

/* One reader's unbroken run of reads. */
struct tmt_run {
	const struct tmt_fetched_file *file;
	uint64_t end, length;
	uint64_t limit;	  /* the end of the tensor that it is in */
	uint64_t planned; /* how far it has been fetched for */
	unsigned crossings;
	uint64_t used_at;
};

struct tmt_readahead {
	struct tmt_fetcher *fetcher;
	uint64_t memory; /* the fetcher's */

	pthread_mutex_t lock; /* for the rest */
	struct tmt_run runs[TMT_READAHEAD_RUNS];
};

void tmt_readahead_init(struct tmt_readahead *readahead, struct tmt_fetcher *fetcher,
			uint64_t memory);

/* These are thread-safe. */
void tmt_readahead_follow(struct tmt_readahead *readahead, struct tmt_fetched_file *file,
			  struct tmt_visit visit);
void tmt_readahead_forget(struct tmt_readahead *readahead, const struct tmt_fetched_file *file);
