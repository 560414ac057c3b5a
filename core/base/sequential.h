/* Detects sequential readers among interleaved reads, for whoever works ahead of them.
 *
 * The caller owns an array of runs, zeroed at first, and the lock for it. What else it knows about
 * a reader goes into an array of its own, at the same index. */
#pragma once

#include "base/util.h"

/* The kernel's readahead reaches us on several threads, and so up to this far out of order. */
#define TMT_REORDER_SLACK (512 * TMT_KIB)

/* One reader's unbroken series of reads. An unused run stands at offset 0. */
struct tmt_run {
	/* What is being read, if the array follows several things: a file up to some offset. */
	const void *file;
	uint64_t limit;

	uint64_t end;	  /* where the next sequential read starts */
	uint64_t length;  /* bytes read so far */
	uint64_t used_at; /* set by the caller, from any clock that rises */
};

/* A read, and how far it may start from the end of a run and still continue it. */
struct tmt_run_query {
	const void *file;
	uint64_t limit;
	uint64_t offset;
	uint64_t behind, ahead;
	uint64_t min_length; /* a shorter run is continued only at its very end */
};

/* The nearest run that the read continues, or NULL. */
struct tmt_run *tmt_runs_find(struct tmt_run *runs, size_t count, struct tmt_run_query query);

/* Zeroes and returns the run that was least recently used. */
struct tmt_run *tmt_runs_recycle(struct tmt_run *runs, size_t count);

/* Adds a read to a run. False, with nothing changed, unless the read goes past the run's end. */
bool tmt_run_extend(struct tmt_run *run, uint64_t offset, uint64_t len);
