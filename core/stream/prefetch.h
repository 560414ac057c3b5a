/* Brings a local file into the page cache ahead of a sequential reader, on a worker thread.
 *
 * The kernel reads ahead too, but on the thread that asks: on a fast disk, finding pages and
 * starting the reads then takes as long as the reply, and the two come one after the other. */
#pragma once

#include "base/sequential.h"
#include "stream/stream.h"

struct tmt_prefetch {
	struct tmt_job job;
	struct tmt_stream *owner; /* which keeps `fd` open */
	int fd;
	uint64_t end;

	pthread_mutex_t lock; /* for the rest */
	struct tmt_run run;
	uint64_t sampled_at;  /* the offset at which `disk_reads` was taken */
	long disk_reads;      /* of the whole process, or -1 */
	uint64_t next, until; /* what is left to prefetch */
	bool is_running;
};

/* For a stream whose bytes end at `end` in the file. */
void tmt_prefetch_init(struct tmt_prefetch *prefetch, struct tmt_stream *owner, int fd,
		       uint64_t end);

/* Records a read at an offset in the file. Costs next to nothing while the file is cached. */
void tmt_prefetch_follow(struct tmt_prefetch *prefetch, uint64_t offset, size_t len);
