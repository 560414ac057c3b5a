/* A pool of threads for decoding and compressing. Threads start when work first arrives, so
 * a pool that is never used costs nothing and may be made before a fork. */
#pragma once

#include "base/util.h"

#include <sys/queue.h>

struct tmt_workers;

struct tmt_job {
	/* Runs once. It may free the job: the pool does not touch it afterwards. */
	void (*run)(struct tmt_job *job);
	STAILQ_ENTRY(tmt_job) queued; /* the pool's */
};

/* One thread for each processor that the process may use, up to 8. NULL without memory. */
struct tmt_workers *tmt_workers_new(void);

/* The same up to 32, for work that has the machine to itself. */
struct tmt_workers *tmt_workers_new_wide(void);

/* Runs the jobs still queued, then frees the pool. */
void tmt_workers_free(struct tmt_workers *workers);

unsigned tmt_workers_count(const struct tmt_workers *workers);

/* Queues a job. If no thread can be started, runs it before returning, so hold no lock that
 * the job takes. */
void tmt_workers_submit(struct tmt_workers *workers, struct tmt_job *job);

/* Sent to make each thread of the process do something that only it can do for itself. */
#define TMT_THREAD_SIGNAL SIGRTMIN

/* Starts a thread with all signals blocked but TMT_THREAD_SIGNAL. Returns 0 or a negative errno. */
int tmt_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);
