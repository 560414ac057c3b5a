#include "base/workers.h"

#include <sched.h>
#include <signal.h>

enum { USUAL_THREADS = 8, MAX_THREADS = 32 };

struct tmt_workers {
	pthread_mutex_t lock;
	pthread_cond_t wake;
	STAILQ_HEAD(, tmt_job) jobs;
	unsigned limit, started;
	bool stopping;
	pthread_t threads[MAX_THREADS];
};

int tmt_thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
	sigset_t all, previous;
	sigfillset(&all);
	sigdelset(&all, TMT_THREAD_SIGNAL);
	pthread_sigmask(SIG_SETMASK, &all, &previous);
	int rc = pthread_create(thread, NULL, run, argument);
	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	return -rc;
}

static struct tmt_workers *new_pool(unsigned most)
{
	struct tmt_workers *workers = calloc(1, sizeof(*workers));
	if (!workers)
		return NULL;
	cpu_set_t allowed;
	bool known = sched_getaffinity(0, sizeof(allowed), &allowed) == 0;
	workers->limit = known ? tmt_min(CPU_COUNT(&allowed), most) : most;
	STAILQ_INIT(&workers->jobs);
	pthread_mutex_init(&workers->lock, NULL);
	pthread_cond_init(&workers->wake, NULL);
	return workers;
}

struct tmt_workers *tmt_workers_new(void)
{
	return new_pool(USUAL_THREADS);
}

struct tmt_workers *tmt_workers_new_wide(void)
{
	return new_pool(MAX_THREADS);
}

unsigned tmt_workers_count(const struct tmt_workers *workers)
{
	return workers->limit;
}

static struct tmt_job *next_job(struct tmt_workers *workers)
{
	TMT_LOCKED(&workers->lock);
	while (STAILQ_EMPTY(&workers->jobs) && !workers->stopping)
		pthread_cond_wait(&workers->wake, &workers->lock);
	struct tmt_job *job = STAILQ_FIRST(&workers->jobs);
	if (job)
		STAILQ_REMOVE_HEAD(&workers->jobs, queued);
	return job;
}

static void *work(void *workers)
{
	for (struct tmt_job *job; (job = next_job(workers));)
		job->run(job);
	return NULL;
}

static bool enqueue(struct tmt_workers *workers, struct tmt_job *job)
{
	TMT_LOCKED(&workers->lock);
	if (workers->started < workers->limit &&
	    tmt_thread_start(&workers->threads[workers->started], work, workers) == 0)
		workers->started++;
	if (workers->started == 0)
		return false;
	STAILQ_INSERT_TAIL(&workers->jobs, job, queued);
	return true;
}

void tmt_workers_submit(struct tmt_workers *workers, struct tmt_job *job)
{
	if (enqueue(workers, job))
		pthread_cond_signal(&workers->wake);
	else
		job->run(job);
}

void tmt_workers_free(struct tmt_workers *workers)
{
	if (!workers)
		return;
	pthread_mutex_lock(&workers->lock);
	workers->stopping = true;
	pthread_cond_broadcast(&workers->wake);
	pthread_mutex_unlock(&workers->lock);
	for (unsigned i = 0; i < workers->started; i++)
		pthread_join(workers->threads[i], NULL);
	free(workers);
}
