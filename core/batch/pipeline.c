#include "batch/pipeline.h"

#include "base/workers.h"

/* How many pieces may wait behind a slow one. */
enum { RING = 256 };

struct slot {
	struct tmt_job job;
	struct run *run;
	void *piece;
	bool is_busy;
};

struct run {
	const struct tmt_pipeline *pipeline;
	void *context;
	pthread_mutex_t lock; /* for each slot's is_busy */
	pthread_cond_t done;
	struct slot ring[RING];
};

static void work_on(struct tmt_job *job)
{
	struct slot *slot = (struct slot *)job;
	struct run *run = slot->run;
	run->pipeline->work(run->context, slot->piece);
	TMT_LOCKED(&run->lock);
	slot->is_busy = false;
	pthread_cond_signal(&run->done);
}

static void wait_for(struct run *run, const struct slot *slot)
{
	TMT_LOCKED(&run->lock);
	while (slot->is_busy)
		pthread_cond_wait(&run->done, &run->lock);
}

static bool start_next(struct run *run, struct slot *slot, struct tmt_workers *workers)
{
	memset(slot->piece, 0, run->pipeline->piece_size);
	if (!run->pipeline->next(run->context, slot->piece))
		return false;
	slot->is_busy = true;
	tmt_workers_submit(workers, &slot->job);
	return true;
}

int tmt_pipeline_run(const struct tmt_pipeline *pipeline, void *context, struct tmt_error *err)
{
	struct run run = { .pipeline = pipeline,
			   .context = context,
			   .lock = PTHREAD_MUTEX_INITIALIZER,
			   .done = PTHREAD_COND_INITIALIZER };
	TMT_AUTOFREE char *pieces = calloc(RING, pipeline->piece_size);
	/* Not the runtime's pool, for whose decoding a piece may wait. */
	struct tmt_workers *workers = pieces ? tmt_workers_new_wide() : NULL;
	if (!workers)
		return tmt_fail_memory(err);
	for (size_t i = 0; i < RING; i++)
		run.ring[i] = (struct slot){ .job.run = work_on,
					     .run = &run,
					     .piece = pieces + i * pipeline->piece_size };

	bool has_more = true;
	for (uint64_t started = 0, finished = 0; has_more || finished < started;) {
		if (has_more && started - finished < RING) {
			has_more = start_next(&run, &run.ring[started % RING], workers);
			started += has_more;
		} else {
			struct slot *oldest = &run.ring[finished++ % RING];
			wait_for(&run, oldest);
			pipeline->finish(context, oldest->piece);
		}
	}
	tmt_workers_free(workers);
	return 0;
}
