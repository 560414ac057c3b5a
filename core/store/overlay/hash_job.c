#include "store/overlay/hash_job.h"

#include "base/interrupt.h"
#include "base/log.h"
#include "base/workers.h"

enum { POLL_MS = 2 };

static bool is_cancelled(void *job)
{
	return ((struct tmt_hash_job *)job)->is_cancelled;
}

static void *run(void *context)
{
	struct tmt_hash_job *job = context;
	struct tmt_hash_text hash;
	struct tmt_error err;
	tmt_interrupt_watch(is_cancelled, job);
	if (tmt_base_hash_content(job->base->runtime, job->base->tensors, &job->is_cancelled, &hash,
				  &err) == 0)
		job->record(job->context, &hash);
	else if (!job->is_cancelled)
		tmt_log(TMT_WARNING, "cannot hash the overlay's base: %s", err.text);
	return NULL;
}

void tmt_hash_job_start(struct tmt_hash_job *job)
{
	if (job->is_running || !tmt_fingerprint_needs_hashing(job->base))
		return;
	int rc = tmt_thread_start(&job->thread, run, job);
	job->is_running = rc == 0;
	if (rc < 0)
		tmt_log(TMT_WARNING, "cannot hash the overlay's base: %s", strerror(-rc));
}

bool tmt_hash_job_end(struct tmt_hash_job *job, unsigned wait_ms)
{
	for (uint64_t deadline = tmt_now_ms() + wait_ms; job->is_running; tmt_sleep_ms(POLL_MS)) {
		job->is_running = pthread_tryjoin_np(job->thread, NULL) != 0;
		if (job->is_running && tmt_now_ms() >= deadline)
			job->is_cancelled = true;
	}
	return !job->is_cancelled;
}
