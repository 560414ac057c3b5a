/* Finds the sequential readers of remote files, and decides what to fetch ahead of each.
 *
 * The window grows with what a reader has read, and stops at the end of its tensor. Once a reader
 * has crossed into a neighbouring tensor twice, its window may pass that end, so that small
 * tensors share a request. */
#pragma once

#include "base/sequential.h"
#include "source/remote/cache/fetcher.h"
#include "source/source.h"

enum { TMT_READAHEAD_RUNS = 64 };

/* What is known of a run of reads beyond struct tmt_run, whose `limit` is the end of its tensor. */
struct tmt_run_progress {
	uint64_t requested; /* how far fetches have been started for it */
	unsigned crossings; /* from one tensor into the next */
};

struct tmt_readahead {
	struct tmt_fetcher *fetcher;
	uint64_t memory; /* the fetcher's */

	pthread_mutex_t lock; /* for the rest */
	struct tmt_run runs[TMT_READAHEAD_RUNS];
	struct tmt_run_progress progress[TMT_READAHEAD_RUNS];
};

/* These are thread-safe. */
void tmt_readahead_follow(struct tmt_readahead *readahead, struct tmt_fetched_file *file,
			  struct tmt_read_hint visit);
void tmt_readahead_forget(struct tmt_readahead *readahead, const struct tmt_fetched_file *file);
