/* A thread that hashes the tensors of an overlay's base while the mount serves. */
#pragma once

#include "store/overlay/base_fingerprint.h"

struct tmt_hash_job {
	/* Set these, in a zeroed job, before starting it. */
	const struct tmt_fingerprint *base;
	void (*record)(void *context, const struct tmt_hash_text *hash); /* called on the thread */
	void *context;

	bool is_running;
	pthread_t thread;
	atomic_bool is_cancelled;
};

/* Does nothing if it runs already, or if the base needs no hashing. A failure is only logged,
 * since the next mount tries again. */
void tmt_hash_job_start(struct tmt_hash_job *job);

/* Waits up to `wait_ms` for the job to end, and then stops it. False if it had to be stopped. */
bool tmt_hash_job_end(struct tmt_hash_job *job, unsigned wait_ms);
